"""Nearest-neighbour accuracy of each kind of feature on real clouds, with no label used in training.

    python -m benchmarks.real_clouds DATA

DATA/aicca/patches.npz has `rgb` and AICCA's own `label`; a quarter of its patches are held out.
DATA/trades/ has true-colour scenes and boxes.csv, the patterns that people drew on them. Each date is held
out in turn: its tiles look for neighbours among the other dates'.
"""

import argparse
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from PIL import Image
from sklearn.metrics import average_precision_score, balanced_accuracy_score, pairwise_distances
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import scale

import cloudhpc

NEIGHBOURS, SIDE, TILE = 5, 128, 256
PRETRAINED = "vit_small_patch16_224.dino"
TUNING = {"init": PRETRAINED, "image_size": SIDE, "steps": 100, "batch_size": 16, "rotate": True}
TUNING |= {"learning_rate": 4e-3, "teacher_momentum": 0.95, "outputs": 256}  # so that 100 steps move the teacher
TRAININGS: dict[str, tuple[str, dict[str, Any]]] = {
    "Untrained ViT": ("dino", {"steps": 0}),
    "DINO from scratch": ("dino", {"rotate": True}),
    "Untrained ResNet": ("deepcluster", {"steps": 0}),
    "DeepCluster from scratch": ("deepcluster", {"rotate": True, "classes": 24}),
    "Pretrained ViT-S, untouched": ("dino", TUNING | {"steps": 0}),
    "Pretrained ViT-S, untouched, at 224 pixels": ("dino", TUNING | {"steps": 0, "image_size": 224}),
    "DINO from the pretrained ViT-S": ("dino", TUNING),
}


@dataclass
class Fold:
    images: np.ndarray
    labels: np.ndarray  # "" where there is none
    held_out: np.ndarray

    def predict(self, features: np.ndarray) -> pd.DataFrame:
        """Each held-out image's label, its neighbours' vote, and the average precision of its ranking of all."""
        known, asked = (part & (self.labels != "") for part in (~self.held_out, self.held_out))
        classifier = KNeighborsClassifier(NEIGHBOURS, weights="distance").fit(features[known], self.labels[known])
        alike = self.labels[asked, None] == self.labels[known]
        nearness = -pairwise_distances(features[asked], features[known])
        precision = [average_precision_score(*row) if row[0].any() else 0 for row in zip(alike, nearness, strict=True)]
        votes = classifier.predict(features[asked])
        return pd.DataFrame({"truth": self.labels[asked], "vote": votes, "precision": precision})


def aicca(data: Path, seeds: int) -> Iterator[Fold]:
    patches = np.load(data / "aicca/patches.npz")
    for seed in range(seeds):
        held_out = np.random.default_rng(seed).permutation(len(patches["label"])) % 4 == 0
        yield Fold(patches["rgb"], patches["label"].astype(str), held_out)


def trades(data: Path) -> Iterator[Fold]:
    """A tile has a label if boxes of one pattern, and of no other, hold its centre."""
    found = []
    for date, boxes in pd.read_csv(data / "trades/boxes.csv").groupby("file"):
        scene = Image.open(data / "trades" / date)
        for y, x in product(*(range(0, side - TILE, TILE // 2) for side in (scene.height, scene.width))):
            tile = np.asarray(scene.crop((x, y, x + TILE, y + TILE)).reduce(TILE // SIDE))
            if (tile.max(axis=2) < 6).mean() < 0.01:  # black is a gap between swaths
                x, y = x + TILE // 2, y + TILE // 2
                drawn = boxes["pattern"][(boxes.x0 <= x) & (x < boxes.x1) & (boxes.y0 <= y) & (y < boxes.y1)].unique()
                found.append((tile, drawn[0] if len(drawn) == 1 else "", date))
    tiles, labels, dates = map(np.array, zip(*found, strict=True))
    for date in np.unique(dates[labels != ""]):
        yield Fold(tiles, labels, dates == date)


def statistics(images: np.ndarray) -> np.ndarray:
    """Each channel's mean and percentiles, and the power in each octave of scale."""
    values = images.reshape(len(images), -1, 3)
    power = np.abs(np.fft.fft2(images.mean(axis=3))) ** 2
    frequency = np.hypot(*np.meshgrid(*[np.fft.fftfreq(SIDE, 1 / SIDE)] * 2))
    octaves = [np.log(power[:, (frequency >= 2**i) & (frequency < 2 ** (i + 1))].mean(axis=1)) for i in range(6)]
    return scale(np.column_stack([values.mean(axis=1), *np.percentile(values, [10, 50, 90], axis=1), *octaves]))


def learned(fold: Fold, seed: int, names: list[str], folder: Path) -> Iterator[tuple[str, np.ndarray]]:
    for name, images in {"training": fold.images[~fold.held_out], "all": fold.images}.items():
        np.save(folder / f"{name}.npy", images)
        cloudhpc.patches(folder / f"{name}.npy", folder / f"{name}.h5")
    for name in names:
        method, settings = TRAININGS[name]
        run = cloudhpc.train(method, folder / "training.h5", folder / name, preset="small", seed=seed, **settings)
        feature = "backbone" if method == "deepcluster" else None
        path = cloudhpc.embed(folder / "all.h5", run / "features.nc", run=run, feature=feature)
        yield name, xr.load_dataset(path)["features"].values


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, default=3, help="splits of the AICCA patches")
    parser.add_argument("--only", choices=["aicca", "trades"])
    arguments = parser.parse_args()
    for title, folds in {"aicca": aicca(arguments.data, arguments.seeds), "trades": trades(arguments.data)}.items():
        results: dict[str, list[pd.DataFrame]] = {}
        for seed, fold in enumerate(folds if arguments.only in (None, title) else ()):
            with tempfile.TemporaryDirectory() as scratch:
                simple = ("Brightness and spectrum", statistics(fold.images))
                for name, features in [simple, *learned(fold, seed, list(TRAININGS), Path(scratch))]:
                    results.setdefault(name, []).append(fold.predict(features))
        for name, parts in results.items():
            rows = pd.concat(parts)
            scores = (rows.truth == rows.vote).mean(), balanced_accuracy_score(rows.truth, rows.vote)
            each = ", ".join(f"{part.precision.mean():.3f}" for part in parts)
            line = f"{scores[0]:.3f} | {scores[1]:.3f} | {rows.precision.mean():.3f} ({each})"
            print(f"| {title}, {len(rows)} held out | {name} | {line} |", flush=True)


if __name__ == "__main__":
    main()
