"""Entry points: logging, one-line errors and exit statuses."""

import logging
import os
import sys
from collections.abc import Callable

import typer

from cloudhpc.cli import commands
from cloudhpc.errors import CloudhpcError, Stopped
from cloudhpc.parallel.launcher import launched_rank

log = logging.getLogger("cloudhpc")


def main() -> None:
    _run(commands.app)


def label_main() -> None:
    app = typer.Typer(**commands.APP_STYLE)
    app.command(no_args_is_help=True)(commands.label)
    _run(app)


def _run(app: Callable[[], None]) -> None:
    # Every rank ends with the same summary or error, so rank 0 speaks for all.
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.CRITICAL if launched_rank() else logging.INFO)
    log.propagate = False
    try:
        app()
    except Stopped as stop:
        log.warning(stop)
        sys.exit(os.EX_TEMPFAIL)
    except CloudhpcError as error:
        log.error(f"Error: {error}")
    except OSError as error:
        log.error(f"Error: {f'{error.filename}: {error.strerror}' if error.filename else error}")
    except MemoryError as error:
        log.error(f"Error: out of memory ({error})")
    except Exception:
        log.exception("cloudhpc met a fault of its own:")
    sys.exit(2)
