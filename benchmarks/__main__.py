"""Prints the table of docs/performance.md."""

import argparse
from pathlib import Path

import torch

from benchmarks.timing import HEADER

PARTS = ["labelling", "kernels", "training"]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--only", choices=PARTS, nargs="+", default=PARTS)
parser.add_argument("--data", type=Path, default=Path("bench-data"), help="where simulated granules are kept")
parser.add_argument("--rounds", type=int, default=3, help="of labelling")
arguments = parser.parse_args()

gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"
print(f"torch {torch.__version__}, {torch.get_num_threads()} threads, {gpu}. Medians (least-most).\n\n{HEADER}")
if "labelling" in arguments.only:
    from benchmarks import labelling  # here, because GPU machines may lack pyhdf

    labelling.main(arguments.data, arguments.rounds)
if "kernels" in arguments.only:
    from benchmarks import kernels

    kernels.main()
if "training" in arguments.only:
    from benchmarks import training

    training.main()
