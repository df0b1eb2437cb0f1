"""What every public function does to its arguments."""

import os
from collections.abc import Callable
from functools import wraps
from typing import Any


def public[**Arguments, Result](function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Expands ~ in paths, which only a shell would, and turns NumPy's numbers into Python's, which JSON takes."""

    @wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Result:
        return function(*map(_plain, arguments), **{name: _plain(value) for name, value in keywords.items()})

    return call


def _plain(value: Any) -> Any:
    if isinstance(value, str | os.PathLike) and str(value).startswith("~/"):
        return os.path.expanduser(value)  # noqa: PTH111
    is_number = getattr(value, "ndim", None) == 0 and getattr(value.dtype, "kind", "") in tuple("biuf")
    return value.item() if is_number else value
