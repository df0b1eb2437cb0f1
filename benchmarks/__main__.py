"""Prints the CPU table of docs/performance.md."""

import argparse
from collections.abc import Callable
from pathlib import Path

import torch

from benchmarks import convergence, cutting, kernels, labelling, training
from benchmarks.timing import HEADER

PARTS: dict[str, Callable[[argparse.Namespace], None]] = {
    "labelling": lambda options: labelling.main(options.data, options.rounds),
    "patches": lambda options: cutting.main(options.data, options.rounds),
    "kernels": lambda _: kernels.main(),
    "ward": lambda _: kernels.trees(),
    "convergence": lambda options: convergence.main(options.data),
    "training": lambda _: training.main(),
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--only", choices=PARTS, nargs="+", default=PARTS)
parser.add_argument("--data", type=Path, default=Path("bench-data"), help="where simulated granules are kept")
parser.add_argument("--rounds", type=int, default=3, help="of the whole processes")
arguments = parser.parse_args()

print(f"torch {torch.__version__}, {torch.get_num_threads()} threads. Medians (least-most).\n\n{HEADER}")
for part in arguments.only:
    PARTS[part](arguments)
