"""What clustering and embedding take from a run."""

import logging
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch

from cloudhpc.pipeline.embedder import method_of
from cloudhpc.store.model import digest_of
from cloudhpc.store.run import Recipe, Run

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Trained:
    recipe: Recipe
    weights: dict[str, np.ndarray]  # of the encoder alone
    step: int
    prototypes: torch.Tensor | None  # if the method has learned any for this feature

    @classmethod
    def load(cls, run: Run, feature: str | None) -> Self:
        """`feature` overrides the run's setting."""
        header = run.read_header()
        recipe, state = Recipe.parse(header), run.load()
        kind, step = method_of(recipe), state["step"]
        if step < header["steps"]:
            log.warning(f"{run.folder} has trained for only {step:,} of its {header['steps']:,} steps")
        if feature := feature or (None if step else kind.untrained_feature):
            recipe = replace(recipe, settings=recipe.settings | {"feature": feature})
        weights = {
            name.removeprefix(kind.encoder_prefix): weight.numpy()
            for name, weight in state["weights"].items()
            if name.startswith(kind.encoder_prefix)
        }
        learned = step and recipe.settings.get("feature") != kind.untrained_feature
        return cls(recipe, weights, step, state["weights"].get("prototypes") if learned else None)

    @cached_property
    def digest(self) -> str:
        return digest_of(asdict(self.recipe), self.weights)
