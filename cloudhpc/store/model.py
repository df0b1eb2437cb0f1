"""The model: one safetensors file that holds all that labelling needs."""

import hashlib
import json
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from cloudhpc.errors import InputError
from cloudhpc.settings import PathArg
from cloudhpc.store.files import header, parse_header, replacing, require_file
from cloudhpc.store.run import Recipe

KIND, VERSION = "model", 1
NETWORK = "network."
ARRAYS = ("centroids", "feature_mean", "feature_scale", "class_sizes", "linkage")


@dataclass(frozen=True)
class Model:
    recipe: Recipe
    weights: dict[str, np.ndarray]
    centroids: np.ndarray  # (k, features); row i is class i + 1
    feature_mean: np.ndarray
    feature_scale: np.ndarray
    class_sizes: np.ndarray  # among the clustered patches
    linkage: np.ndarray
    provenance: dict[str, Any]

    @cached_property
    def digest(self) -> str:
        """Of all that decides a label."""
        deciding = self.weights | {name: getattr(self, name) for name in ARRAYS[:3]}
        return digest_of(asdict(self.recipe), deciding)

    def save(self, path: Path) -> None:
        tensors = {NETWORK + name: weight for name, weight in self.weights.items()}
        tensors |= {name: getattr(self, name) for name in ARRAYS}
        contents = header(KIND, VERSION, **asdict(self.recipe), provenance=self.provenance, digest=self.digest)
        contiguous = {name: np.asarray(tensor, order="C") for name, tensor in tensors.items()}
        with replacing(path) as aside:
            aside.write_bytes(save(contiguous, {"cloudhpc": json.dumps(contents)}))

    @classmethod
    def load(cls, path: PathArg) -> Self:
        require_file(path, KIND)
        try:
            with safe_open(path, "numpy") as file:
                stored = parse_header(Path(path), (file.metadata() or {}).get("cloudhpc", ""), KIND, VERSION)
                tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            arrays = {name: tensors.pop(name) for name in ARRAYS}
            weights = {name.removeprefix(NETWORK): tensor for name, tensor in tensors.items()}
            model = cls(Recipe.parse(stored), weights, provenance=stored["provenance"], **arrays)
        except (SafetensorError, KeyError) as error:
            raise InputError(path, f"is not a cloudhpc model, or is cut short ({error})") from None
        if model.digest != stored["digest"]:
            raise InputError(path, "is damaged: its contents don't match their checksum")
        return model


def digest_of(description: Any, arrays: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256(json.dumps(description, sort_keys=True).encode())
    for name in sorted(arrays):
        digest.update(np.ascontiguousarray(arrays[name]).data)
    return digest.hexdigest()[:16]
