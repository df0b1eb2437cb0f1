"""Run by `make test-cluster`, as root in a network and mount namespace of their own."""

import os
import shlex
import shutil
import socket
import subprocess
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pytest

import cloudhpc
from tests.cluster.slurm import running_slurm
from tests.pipeline.conftest import SCENES, archive, atlas, model, store, trained, work  # noqa: F401
from tests.pipeline.launch import BIN
from tests.training.conftest import textures  # noqa: F401


def pytest_addoption(parser):
    parser.addoption("--kills", type=int, default=4, help="of each command")
    parser.addoption("--image", type=Path, help="an Apptainer image to test")


@pytest.fixture(scope="session", autouse=True)
def loopback():
    assert [name for _, name in socket.if_nameindex() if name.startswith(("e", "w"))] == [], "use make test-cluster"
    subprocess.run("ip link set lo up && ip addr add 127.0.0.2/8 dev lo", shell=True, check=True)
    # The simulated nodes' names don't resolve.
    os.environ.update(MASTER_ADDR="127.0.0.1", GLOO_SOCKET_IFNAME="lo")


@pytest.fixture(scope="session")
def slurm(tmp_path_factory):
    with running_slurm(tmp_path_factory.mktemp("slurm")) as cluster:
        yield cluster


@pytest.fixture
def jobs(tmp_path, monkeypatch):
    """A copy of jobs/ for a small site. It and the working directory have awkward names."""
    folder = shutil.copytree(Path(__file__).parents[2] / "jobs", tmp_path / "my clone" / "jobs")
    configure(folder, f"prepare() {{ PATH={shlex.quote(str(BIN))}:$PATH; }}")
    (tmp_path / "it's work").mkdir()
    monkeypatch.chdir(tmp_path / "it's work")
    return folder


def configure(jobs, *lines):
    with (jobs / "site.sh").open("a") as site:
        print(*lines, sep="\n", file=site)


@pytest.fixture(scope="session")
def long_archive(archive, work):  # noqa: F811
    """The archive again on each of 25 days."""
    folder = work / "long archive"
    folder.mkdir()
    for scene in SCENES:
        for day in range(25):
            later = replace(scene, start=scene.start + timedelta(day))
            for product in ("021KM", "06_L2"):
                (folder / later.file_name(product)).hardlink_to(next(archive.rglob(scene.file_name(product))))
    return folder


@pytest.fixture(scope="session")
def long_atlas(long_archive, model, work):  # noqa: F811
    cloudhpc.label(long_archive, model, work / "long atlas")
    return work / "long atlas"
