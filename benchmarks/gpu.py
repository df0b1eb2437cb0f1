"""Prints the GPU table of docs/performance.md: python -m benchmarks.gpu"""

import argparse

import torch

from benchmarks import gpu_kernels, training, ward_at_scale
from benchmarks.timing import HEADER

PARTS = ["kernels", "training", "ward"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=PARTS, nargs="+", default=PARTS)
    parts = parser.parse_args().only
    if not torch.cuda.is_available():
        parser.error("PyTorch sees no GPU")
    print(f"torch {torch.__version__}, {torch.cuda.get_device_name()}. Medians (least-most).\n\n{HEADER}")
    if "kernels" in parts:
        gpu_kernels.main(torch.device("cuda:0"))
    if "training" in parts:
        training.main()
    if "ward" in parts:
        ward_at_scale.main()


if __name__ == "__main__":
    main()
