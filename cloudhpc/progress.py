"""Progress as a bar on a terminal and as whole lines in a batch log.

It shows when the "cloudhpc" logger is at INFO, as the command line sets it.
"""

import logging
import sys
import time
from typing import Self

from tqdm import tqdm

log = logging.getLogger(__name__)

SECONDS_BETWEEN_LINES = 20
SECONDS_WORTH_A_LINE = 0.5


class Progress:
    def __init__(self, title: str, total: int, unit: str, done: int = 0) -> None:
        self.title, self.total, self.unit = title, total, unit
        self.done = self.initial = done
        self.started = self.last_line = time.monotonic()
        self.note = ""
        self.bar = None
        if log.isEnabledFor(logging.INFO) and sys.stderr.isatty():
            self.bar = tqdm(
                desc=title, total=total, unit=unit, initial=done, dynamic_ncols=True, delay=SECONDS_WORTH_A_LINE
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.bar is not None:
            self.bar.close()
        elif time.monotonic() - self.started > SECONDS_WORTH_A_LINE:
            self._log_line()

    def advance(self, count: int = 1, note: str = "") -> None:
        self.done += count
        self.note = note or self.note
        if self.bar is not None:
            self.bar.set_postfix_str(self.note, refresh=False)
            self.bar.update(count)
        elif time.monotonic() - self.last_line > SECONDS_BETWEEN_LINES and self.done < self.total:
            self._log_line()

    def _log_line(self) -> None:
        self.last_line = time.monotonic()
        elapsed = self.last_line - self.started
        options = {"prefix": self.title, "unit": self.unit, "postfix": self.note, "initial": self.initial}
        log.info(tqdm.format_meter(self.done, self.total, elapsed, ncols=0, **options))
