"""Reasons to stop before the end: a signal, or a network that has collapsed."""

import logging
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

log = logging.getLogger(__name__)

STOP_SIGNALS = (signal.SIGTERM, signal.SIGUSR1)
STEPS_TO_WARN = 100
STEPS_TO_STOP, SHARE_TO_STOP = 200, 0.1  # both must pass: a young network can linger, then recover


@contextmanager
def stop_requests() -> Iterator[threading.Event]:
    """Set by a stop signal. Python gives signals to the main thread alone."""
    asked = threading.Event()
    numbers = STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, lambda *_: asked.set()) for number in numbers}
    try:
        yield asked
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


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
