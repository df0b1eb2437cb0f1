"""Do held-out real patches keep their class when rotated, and do the classes see more than brightness?

    python -m benchmarks.invariance PATCHES.npz

The file has `rgb` (patch, 128, 128, 3). Everything goes through the public functions.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import ndimage
from sklearn.cluster import AgglomerativeClustering
from sklearn.linear_model import LinearRegression
from sklearn.metrics import adjusted_rand_score, r2_score
from sklearn.preprocessing import PolynomialFeatures

import cloudhpc
from cloudhpc.pipeline.embedder import Embedder
from cloudhpc.store.model import Model
from cloudhpc.store.patches import PatchStore
from cloudhpc.synthetic.textures import pattern

K = 12
ROTATIONS = 8  # of each held-out patch
TRAININGS: dict[str, dict[str, Any]] = {
    "trained": {},
    "untrained": {"steps": 150, "learning_rate": 1e-20},  # only batch norm's statistics settle
    "no rotation terms": {"angles": 1},
    "trained, stored at 32": {"stored_size": 32},
    "trained, stored at 128": {"stored_size": 128},
}


def write_inputs(rgb: np.ndarray, folder: Path, seed: int) -> None:
    """A quarter of the patches are held out, and saved upright, rotated and with their pixels shuffled."""
    random = np.random.default_rng(seed)
    held_out, training = np.split(random.permutation(rgb), [len(rgb) // 4])
    held_out = held_out.astype(np.float32)
    angles = random.uniform(0, 360, (ROTATIONS, len(held_out)))
    rotated = [
        ndimage.rotate(patch, angle, reshape=False, order=3, mode="reflect")
        for turn in angles
        for patch, angle in zip(held_out, turn, strict=True)
    ]
    shuffled = random.permutation(held_out.reshape(len(held_out), -1, 3), axis=1).reshape(held_out.shape)
    sets = {"training": training, "upright": held_out, "rotated": np.stack(rotated), "shuffled": shuffled}
    for name, values in sets.items():
        np.save(folder / f"{name}.npy", values)
    fields = [pattern(random, (128, 128), wavelength) for wavelength in (12, 24, 48) for _ in range(40)]
    np.save(folder / "textures.npy", (rgb.mean() + 40 * np.stack(fields))[..., None].repeat(3, axis=-1))


def features_of(model: Model, folder: Path, name: str) -> tuple[np.ndarray, np.ndarray]:
    cloudhpc.patches(folder / f"{name}.npy", folder / "probe.h5", overwrite=True, **model.recipe.source["rules"])
    store = PatchStore(folder / "probe.h5")
    embedder = Embedder(model.recipe, model.weights, torch.device("cpu"))
    features = torch.cat(list(embedder.features([(store.pixels[:], store.platforms)]))).numpy()
    return (features - model.feature_mean) / model.feature_scale, store.pixels[:].mean(axis=(2, 3))


def measure(folder: Path, feature: str) -> dict[str, Any]:
    """For the store and the run in `folder`."""
    path = folder / "model.safetensors"
    model = cloudhpc.cluster(folder / "patches.h5", folder / "run", path, k=K, feature=feature, overwrite=True)

    def labels(name: str) -> np.ndarray:
        cloudhpc.label(folder / f"{name}.npy", path, folder / "atlas", overwrite=True)
        return pd.read_parquet(folder / "atlas")["label"].to_numpy()

    upright = labels("upright")
    (features, colours), (held_out, held_out_colours) = (features_of(model, folder, n) for n in ("training", "upright"))
    cubic = PolynomialFeatures(3).fit_transform
    guess = LinearRegression().fit(cubic(colours / 255.0), features).predict(cubic(held_out_colours / 255.0))
    textures = AgglomerativeClustering(3).fit_predict(features_of(model, folder, "textures")[0])
    return {
        "kept when rotated": np.mean(labels("rotated") == np.tile(upright, ROTATIONS)),
        "kept when shuffled": np.mean(labels("shuffled") == upright),
        "explained by mean colour": r2_score(held_out, guess, multioutput="variance_weighted"),
        "texture ARI": adjusted_rand_score(np.arange(3).repeat(40), textures),
        "largest class": np.bincount(upright).max() / len(upright),
    }


def train(folder: Path, stored_size: int = 64, **settings: Any) -> None:
    cloudhpc.patches(folder / "training.npy", folder / "patches.h5", stored_size=stored_size, overwrite=True)
    cloudhpc.train("ricc", folder / "patches.h5", folder / "run", preset="small", overwrite=True, **settings)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patches", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    rgb, rows = np.load(arguments.patches)["rgb"], []
    for seed in range(arguments.seeds):
        with tempfile.TemporaryDirectory() as scratch:
            write_inputs(rgb, Path(scratch), seed)
            for name, settings in TRAININGS.items():
                train(Path(scratch), seed=seed, **settings)
                for feature in ("decoder", "pooled"):
                    rows.append({"network": name, "feature": feature, **measure(Path(scratch), feature)})
                    print(f"seed {seed}", *rows[-1].values(), flush=True)
    table = pd.DataFrame(rows).groupby(["feature", "network"], sort=False)
    print(table.agg(lambda values: f"{values.mean():.3f} ({values.min():.2f}-{values.max():.2f})").to_string())


if __name__ == "__main__":
    main()
