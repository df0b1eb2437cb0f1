import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import cloudhpc
from cloudhpc import _native
from cloudhpc.ops import dispatch
from cloudhpc.sensors.squares import Packing, Squares


def test_this_device_runs_the_compiled_kernels(device):
    assert dispatch.has_kernels(torch.empty(0, device=device).device)


def test_a_gpu_without_kernels_says_once_how_to_rebuild(monkeypatch, caplog):
    monkeypatch.setattr(dispatch, "_native", SimpleNamespace(kernels_run_on=lambda _: False))
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (7, 0))
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "Tesla V100")
    assert not any(dispatch.has_kernels(torch.device("cuda", 99)) for _ in range(3))
    assert caplog.text.count("CLOUDHPC_CUDA_ARCHS=70 pip install") == 1


def test_the_narrowest_vectors_pass_the_doctor():
    environment = os.environ | {"CLOUDHPC_VECTOR_BITS": "128"}
    result = subprocess.run(
        [sys.executable, "-m", "cloudhpc", "doctor"], env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout
    assert "128-bit vectors" in result.stdout
    assert result.stdout.count("on cpu: compiled; agrees") == 5


def test_the_doctor_notices_a_wrong_kernel(monkeypatch):
    kernel = _native.nearest_centroid
    monkeypatch.setattr(_native, "nearest_centroid", lambda x, c, cosine, *rest: kernel(x, c, not cosine, *rest))
    assert "nearest_centroid on cpu" in [finding.subject for finding in cloudhpc.doctor() if finding.status == "FAILED"]


@pytest.mark.parametrize("corner", [(-1, 0), (0, 5), (3, 0)])
def test_native_code_refuses_squares_outside_the_plane(corner):
    with pytest.raises(ValueError, match="outside"):
        Squares(np.array([corner]), 4).moments(np.zeros((6, 8), "i2"), Packing())


def test_native_code_refuses_strided_arrays():
    with pytest.raises(TypeError):
        Squares(np.zeros((1, 2)), 4).moments(np.zeros((6, 16), "i2")[:, ::2], Packing())
