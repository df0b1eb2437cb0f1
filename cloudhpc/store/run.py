"""A run: the folder where one training keeps its settings, metrics and checkpoint."""

import json
import pickle
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import torch

from cloudhpc.errors import InputError
from cloudhpc.settings import PathArg
from cloudhpc.store.files import header, owning, parse_header, replacing, write_json, writing
from cloudhpc.store.scaling import Scaling

KIND, VERSION = "run", 1
MANIFEST = "run.json"


@dataclass(frozen=True)
class Recipe:
    """All that is needed, besides weights, to turn a sensor's files into features."""

    method: str
    settings: dict[str, Any]
    source: dict[str, Any]  # the sensor and its patch rules
    patch_shape: tuple[int, int, int]
    scaling: Scaling

    @classmethod
    def parse(cls, stored: Mapping[str, Any]) -> Self:
        shape, scaling = tuple(stored["patch_shape"]), Scaling(**stored["scaling"])
        return cls(stored["method"], stored["settings"], stored["source"], shape, scaling)


class Run:
    def __init__(self, folder: PathArg) -> None:
        self.folder = Path(folder)
        self.checkpoint, self.metrics = self.folder / "checkpoint.pt", self.folder / "metrics.jsonl"

    @contextmanager
    def locked(self) -> Iterator[None]:
        with owning(self.folder, MANIFEST):
            yield

    def read_header(self) -> dict[str, Any]:
        if not (self.folder / MANIFEST).is_file():
            raise InputError(self.folder, f"is not a run: it has no {MANIFEST}")
        return parse_header(self.folder, (self.folder / MANIFEST).read_bytes(), KIND, VERSION)

    def write_header(self, recipe: Recipe, store: str, steps: int) -> None:
        write_json(self.folder / MANIFEST, header(KIND, VERSION, **asdict(recipe), store=store, steps=steps))

    def save(self, state: Mapping[str, Any]) -> None:
        with replacing(self.checkpoint) as aside, aside.open("wb") as file:
            torch.save(state, file)

    def load(self) -> dict[str, Any]:
        try:
            return torch.load(self.checkpoint, map_location="cpu", weights_only=True)
        except FileNotFoundError:
            raise InputError(self.folder, "has no checkpoint yet; `cloudhpc train` makes one") from None
        except (RuntimeError, EOFError, OSError, pickle.UnpicklingError):
            raise InputError(
                self.checkpoint, "is damaged, or not a cloudhpc checkpoint. Train again with --overwrite"
            ) from None

    def log(self, metrics: Mapping[str, float]) -> None:
        with writing(self.metrics), self.metrics.open("a") as file:
            file.write(json.dumps(metrics) + "\n")

    def forget_metrics_after(self, step: int) -> None:
        """Steps past the checkpoint will be taken again. A kill may also have cut the last line short."""
        lines = self.metrics.read_text().splitlines(keepends=True) if self.metrics.exists() else []
        with replacing(self.metrics) as aside:
            aside.write_text(
                "".join(line for line in lines if line.endswith("\n") and json.loads(line)["step"] <= step)
            )
