from pathlib import Path

import pytest
import torch

from cloudhpc.sensors.reader import Reader

SHARED = Path(__file__).parents[2] / "shared" / "data"
GPU = pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"))


def pytest_addoption(parser):
    parser.addoption("--mutations", type=int, default=200, help="of each input that is fuzzed")


@pytest.fixture(params=["cpu", GPU])
def device(request):
    return torch.device(request.param)


@pytest.fixture
def read_in_process(monkeypatch):
    """So that what a test patches in a sensor takes effect."""
    monkeypatch.setattr(Reader, "__call__", lambda reader, granules: map(reader.cut, granules))


@pytest.fixture(scope="session")
def real_data():
    """Satellite files that the repository doesn't carry."""
    if not SHARED.is_dir():
        pytest.skip(f"needs real data in {SHARED}")
    return SHARED
