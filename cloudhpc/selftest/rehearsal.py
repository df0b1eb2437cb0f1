"""What the demos share: simulating an archive once, running the chain, and scoring and drawing an atlas."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score

from cloudhpc.figures.patches import labelled_granule
from cloudhpc.progress import Progress
from cloudhpc.selftest.commands import Commands
from cloudhpc.store.files import build_once


@dataclass(frozen=True)
class Outcome:
    method: str
    atlas: Path
    figure: Path
    reports: list[Path]
    patches: int  # held out
    agreement: float  # adjusted Rand index with the planted classes


class Rehearsal:
    def __init__(self, folder: Path, commands: Commands) -> None:
        self.folder, self.granules, self.store = folder, folder / "granules", folder / "patches.h5"
        self.commands = commands

    def cut(self, simulator: ModuleType, archive: Mapping[str, Sequence[Any]]) -> None:
        """Simulate each part of the archive in its own folder, and cut the part named "training"."""

        def simulate(aside: Path) -> None:
            scenes, folders = zip(*((scene, aside / part) for part in archive for scene in archive[part]), strict=True)
            with ThreadPoolExecutor(2) as pool, Progress("Simulating", len(scenes), "granule") as progress:
                # NumPy simulates on the pool's threads, while this one alone uses the file library.
                for arguments in zip(scenes, folders, pool.map(simulator.simulate, scenes), strict=True):
                    simulator.write(*arguments)
                    progress.advance()

        build_once(self.granules, simulate)
        self.commands.on_all_ranks("patches", self.granules / "training", out=self.store)

    def learn(self, method: str, k: int, *options: object) -> pd.DataFrame:
        """Train, cluster and label. Returns the atlas."""
        run, model, atlas = (self.folder / method / name for name in ("run", "model.safetensors", "atlas"))
        self.commands.alone("train", method, self.store, "--out", run, "--preset", "small", *options)
        self.commands.alone("cluster", self.store, "--run", run, "-k", k, "--out", model)
        self.commands.on_all_ranks("label", self.granules, model=model, out=atlas)
        return pd.read_parquet(atlas)

    def review(
        self, method: str, rows: pd.DataFrame, read: Callable[[Path], np.ndarray], size: int, shown: str
    ) -> Outcome:
        """`rows` are the held-out ones, with their `planted` class. `read` gives a granule's image of `shown`."""
        folder, name = self.folder / method, rows["granule"].iloc[0]
        image = read(next(self.granules.rglob(name)))
        figure = labelled_granule(image, rows[rows["granule"] == name], size, f"Simulated {shown}")
        figure.savefig(folder / "granule.png", dpi=110)
        reports = [self.report(method, "atlas", "report.html", f"Simulated clouds: classes from {method}", 4)]
        agreement = adjusted_rand_score(rows["planted"], rows["label"])
        return Outcome(method, folder / "atlas", folder / "granule.png", reports, len(rows), agreement)

    def report(self, method: str, atlas: str, name: str, title: str, resolution: float) -> Path:
        folder = self.folder / method
        inputs = folder / atlas, "--store", self.store, "--model", folder / "model.safetensors"
        self.commands.alone("report", *inputs, "--resolution", resolution, "--title", title, "--out", folder / name)
        return folder / name
