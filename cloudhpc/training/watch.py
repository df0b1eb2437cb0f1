"""When a collapse is worth a warning, and when it should end the run."""

import logging

log = logging.getLogger(__name__)

STEPS_TO_WARN = 100
STEPS_TO_STOP, SHARE_TO_STOP = 200, 0.1  # both must pass: a young network can linger, then recover


class CollapseWatch:
    def __init__(self, start: int, steps: int) -> None:
        self.healthy, self.warned = start, False
        self.patience = max(STEPS_TO_STOP, SHARE_TO_STOP * steps)

    def is_lasting(self, collapse: str | None, step: int) -> bool:
        if collapse is None:
            self.healthy, self.warned = step, False
        elif step - self.healthy >= STEPS_TO_WARN and not self.warned:
            log.warning(f"Since step {self.healthy:,}, {collapse}")
            self.warned = True
        return step - self.healthy >= self.patience
