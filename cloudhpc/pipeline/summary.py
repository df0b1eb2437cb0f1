"""What became of each granule, and of a whole command."""

import time
from collections import Counter
from dataclasses import dataclass, field

from cloudhpc.sensors.reader import Failure


def skip_reason(dropped: dict[str, int]) -> str:
    """Why a granule gave no patch: what ruled out most of its squares."""
    return max(dropped, key=dropped.__getitem__) if any(dropped.values()) else "smaller than a patch"


@dataclass
class Summary:
    granules: int  # among the inputs
    earlier: int = 0  # finished before this command started
    used: int = 0  # gave patches this time
    patches: int = 0
    skipped: Counter[str] = field(default_factory=Counter)  # granules with no patch, by reason
    dropped: Counter[str] = field(default_factory=Counter)  # squares left out, by reason
    failed: list[Failure] = field(default_factory=list)
    started: float = field(default_factory=time.time, repr=False)

    def count(self, patches: int, dropped: dict[str, int]) -> None:
        self.patches += patches
        self.dropped.update({reason: count for reason, count in dropped.items() if count})
        if patches:
            self.used += 1
        else:
            self.skipped[skip_reason(dropped)] += 1

    def note(self) -> str:
        return f"{self.patches:,} patches" + (f", {len(self.failed):,} failed" if self.failed else "")

    @property
    def exit_status(self) -> int:
        if not self.failed:
            return 0
        return 2 if len(self.failed) == self.granules else 1
