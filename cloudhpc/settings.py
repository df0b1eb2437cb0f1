"""Settings are frozen dataclasses. This builds them from TOML files, options and stored JSON."""

import io
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, fields
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, Self, TextIO

from cloudhpc.errors import CloudhpcError, InputError, require

PathArg = str | PathLike[str]


@dataclass(frozen=True)
class Settings:
    __pydantic_config__: ClassVar = {"allow_inf_nan": False}

    def updated(self, values: Mapping[str, Any]) -> Self:
        """A copy with these values, each checked against its field's type."""
        if not values:
            return self
        import pydantic  # here, so that the presets train without it

        known = [field.name for field in fields(self)]
        for key, value in values.items():
            require(key in known or not isinstance(value, dict), f"settings have no sections; remove the line [{key}]")
            require(key in known, f"unknown setting {key!r}; the settings are {', '.join(known)}")
        try:
            return pydantic.TypeAdapter(type(self)).validate_python(asdict(self) | dict(values))
        except pydantic.ValidationError as error:
            first = error.errors()[0]
            raise CloudhpcError(f"setting {first['loc'][0]} = {first['input']!r}: {first['msg']}") from None

    def require_positive(self, *names: str) -> None:
        for name in names:
            value = getattr(self, name)
            require(value is None or value > 0, f"setting {name} must be above 0, not {value}")


def require_seed(seed: int) -> None:
    require(0 <= seed < 2**32, f"seed must be from 0 to {2**32 - 1:,}, not {seed}")


@contextmanager
def open_text(path: PathArg) -> Iterator[TextIO]:
    try:
        with Path(path).open(encoding="utf-8-sig") as file:
            yield file
    except OSError as error:
        raise InputError(error.filename or path, str(error.strerror)) from None
    except UnicodeDecodeError:
        raise InputError(path, "is not UTF-8 text; save it as UTF-8") from None


def slash_advice(text: str) -> str:
    return ". Write paths with /, not \\" if "\\" in text else ""


def chosen(config: PathArg | None, options: Mapping[str, Any]) -> dict[str, Any]:
    """A TOML file's values, overridden by the options that were given."""
    try:
        with io.StringIO() if config is None else open_text(config) as file:
            values = tomllib.loads(text := file.read())
    except tomllib.TOMLDecodeError as error:
        raise InputError(config, f"is not valid TOML: {error}{slash_advice(text)}") from None
    return values | {key: value for key, value in options.items() if value is not None}


def differences(stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> list[str]:
    """What changed, in words, between the settings of stored work and of the command now running."""
    found = []
    for key in {**stored, **wanted}:
        old, new = stored.get(key), wanted.get(key)
        if isinstance(old, Mapping) and isinstance(new, Mapping):
            found += differences(old, new)
        elif _as_stored(old) != _as_stored(new):
            found.append(f"{key} was {old}, now {new}")
    return found


def _as_stored(value: Any) -> Any:
    return list(value) if isinstance(value, tuple) else value


def require_same(path: PathArg, stored: Mapping[str, Any], wanted: Mapping[str, Any], option: str = "--out") -> None:
    if changed := differences(stored, wanted):
        raise InputError(path, f"holds other work ({'; '.join(changed)}). Choose another {option}, or add --overwrite")
