"""The errors that users see as one line, with no traceback."""


class CloudhpcError(Exception):
    """Nothing can be done: wrong usage, wrong settings or missing files."""


class InputError(CloudhpcError):
    """One input file can't be used. Work on the others goes on."""

    def __init__(self, path: object, cause: str) -> None:
        super().__init__(str(path), cause)
        self.path = str(path)
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.path}: {self.cause}"


class WriteError(CloudhpcError):
    """The disk is full or read-only. What was committed before is whole."""


class Stopped(CloudhpcError):
    """A signal asked the work to stop, and it has saved. The same call resumes it."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise CloudhpcError(message)


def missing_extra(purpose: str, extra: str) -> str:
    """The command also works for a copy that came from a clone, a wheel or a git URL."""
    return f"{purpose} needs: pip install 'cloudhpc[{extra}]'"
