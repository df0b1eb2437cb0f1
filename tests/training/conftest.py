import numpy as np
import pytest

import cloudhpc
from cloudhpc.synthetic.textures import pattern


@pytest.fixture(scope="session")
def textures(tmp_path_factory):
    """A store of 45 patches with two channels, in three kinds."""
    folder, random = tmp_path_factory.mktemp("textures"), np.random.default_rng(0)
    fields = [[pattern(random, (32, 32), 4 * 2 ** (i % 3)) + i % 3 for _ in range(2)] for i in range(45)]
    np.save(folder / "fields.npy", fields)
    cloudhpc.patches(folder / "fields.npy", folder / "patches.h5")
    return folder / "patches.h5"
