"""Ward's time and peak memory at AICCA's size: python -m benchmarks.ward_at_scale"""

import resource
import time

import numpy as np
import torch
from sklearn.metrics import adjusted_rand_score

from cloudhpc.clustering import cut_tree, ward

ROWS, FEATURES, K = 74_911, 16_384, 42
LATENT = 64  # learned features vary along far fewer directions than they have


def main(rows: int = ROWS, features: int = FEATURES) -> None:
    random = np.random.default_rng(0)
    planted = random.integers(K, size=rows)
    latent = (random.normal(size=(K, LATENT))[planted] + random.normal(size=(rows, LATENT))).astype(np.float32)
    x = latent @ random.standard_normal((LATENT, features), np.float32)
    np.maximum(x, 0, out=x)
    start = time.perf_counter()
    linkage = ward(x, "cuda" if torch.cuda.is_available() else "cpu")
    seconds, peak = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{rows:,} x {features:,}: {seconds:.0f} s, peak {peak:.1f} GiB (input {x.nbytes / 2**30:.1f})")
    print(f"ARI with the planted classes: {adjusted_rand_score(planted, cut_tree(linkage, K)):.3f}")


if __name__ == "__main__":
    main()
