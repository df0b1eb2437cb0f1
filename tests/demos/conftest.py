"""cloudhpc as users get it: built from the source, and installed outside the checkout beside these dependencies."""

import shutil
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.pipeline.launch import run

ROOT = Path(__file__).parents[2]
QUICKLY = {"CLOUDHPC_CUDA_ARCHS": "none"}


@pytest.fixture
def source(tmp_path):
    """What a commit of the working tree would hold."""
    for name in run("git", "-C", ROOT, "ls-files", "--cached", "--others", "--exclude-standard").splitlines():
        if (ROOT / name).exists():
            (tmp_path / "source" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, tmp_path / "source" / name)
    return tmp_path / "source"


@pytest.fixture
def from_wheel(source, tmp_path, monkeypatch):
    """The wheel is built from the sdist."""
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path / "dist", source, **QUICKLY)
    return install(next(tmp_path.glob("dist/*.whl")), tmp_path, monkeypatch)


@pytest.fixture
def from_git(source, tmp_path, monkeypatch):
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email="]
    for words in (["init"], ["add", "."], ["commit", "--message", "All"]):
        run(*git, *words)
    return install(f"git+{source.as_uri()}", tmp_path, monkeypatch)


def install(package, folder, monkeypatch):
    """Returns its command."""
    monkeypatch.chdir(folder)
    monkeypatch.setenv("MPI4PY_LIBMPI", f"{sys.prefix}/lib/libmpi.so.12")  # mpi4py looks only in its own environment
    run(sys.executable, "-m", "venv", "--without-pip", "home")
    (site,) = folder.glob("home/lib/*/site-packages")
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    python, options = folder / "home/bin/python", ["--no-deps", "--no-index", "--no-build-isolation"]
    run(python, "-m", "pip", "install", "--ignore-installed", *options, package, **QUICKLY)
    shutil.rmtree(folder / "source")
    assert run(python, "-c", "import cloudhpc._native as n; print(n.__file__)").startswith(str(site))
    return folder / "home/bin/cloudhpc"
