"""A scheduler's or a job script's request to stop."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

STOP_SIGNALS = (signal.SIGTERM, signal.SIGUSR1)
# Jobs ask by making this file, as a signal to their step would also end the process that mounts an image.
STOP_FILE = "CLOUDHPC_STOP_FILE"
SECONDS_BETWEEN_LOOKS = 1


class StopRequest:
    def __init__(self) -> None:
        self.made, self.file, self.next_look = False, os.environ.get(STOP_FILE), 0.0

    def make(self, *_: object) -> None:
        self.made = True

    def __bool__(self) -> bool:
        if self.file and time.monotonic() > self.next_look:
            self.next_look = time.monotonic() + SECONDS_BETWEEN_LOOKS
            if Path(self.file).exists():
                self.make()
        return self.made


@contextmanager
def stop_requests() -> Iterator[StopRequest]:
    """Python gives signals to the main thread alone."""
    request = StopRequest()
    numbers = STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, request.make) for number in numbers}
    try:
        yield request
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
