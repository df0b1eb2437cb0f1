"""Runs the installed commands as a user's shell would."""

import os
import subprocess
import sys
from pathlib import Path

BIN = Path(sys.executable).parent


def command(*words, ranks=None):
    return [*(["mpirun", "-n", str(ranks)] if ranks else []), *map(str, words)]


def environment(**variables):
    return os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"} | variables


def run(*words, ranks=None, status=0, **variables):
    """Its output and errors, as one text."""
    result = subprocess.run(
        command(*words, ranks=ranks),
        env=environment(**variables),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=480,
    )
    assert result.returncode == status, result.stdout
    return result.stdout
