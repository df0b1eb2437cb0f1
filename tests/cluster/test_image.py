"""These need an image: make test-cluster OPTIONS="--image cloudhpc-v100.sif -k image"."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from cloudhpc.store.run import Run
from tests.cluster.conftest import configure
from tests.cluster.slurm import logs, wait_until
from tests.cluster.test_slurm import DINO, TWO_NODES
from tests.pipeline.launch import run

UNPRIVILEGED = ["--userns", "--no-home"]
OPEN_MPI = ["--allow-run-as-root", "--mca", "oob_tcp_if_include", "lo"]


@pytest.fixture
def image(request):
    if not (path := request.config.getoption("image")):
        pytest.skip("needs --image")
    return request.config.invocation_params.dir / path


@pytest.mark.usefixtures("slurm", "jobs")
def test_the_demo_on_two_nodes_with_no_network_or_home(image):
    launch = ["srun", "--mpi=pmi2", *TWO_NODES, "apptainer", "run", *UNPRIVILEGED, "--bind", Path.cwd(), image]
    output = run(*launch, "demo")
    print(output)
    assert "ranks: 2" in output
    assert float(re.search(r"Rand index of (\S+)", output)[1]) >= 0.8


def test_a_job_in_the_image_saves_and_requeues(slurm, jobs, image, textures):
    configure(jobs, f"IMAGE={shlex.quote(str(image))}", f"BINDS={textures.parent}", "APPTAINER_OPTIONS=(--userns)")
    job = slurm.submit(*TWO_NODES, jobs / "train_dino.sh", textures, "run", *DINO)
    wait_until(Path("run/tensorboard").exists)
    run("scancel", "--batch", "--signal=USR1", job)
    assert slurm.outcome(job) == ("COMPLETED", 1), logs()
    assert "Saved at step" in logs()
    assert Run("run").load()["step"] == 100


@pytest.mark.parametrize(("launcher", "library"), [(["mpirun"], "MPICH"), (["mpirun.openmpi", *OPEN_MPI], "Open MPI")])
def test_the_image_joins_the_hosts_mpi(image, archive, model, tmp_path, launcher, library):
    if library == "Open MPI" and not shutil.which(launcher[0]):
        pytest.skip("needs Debian's openmpi-bin")
    launch = [*launcher, "-n", 2, "apptainer", "run", *UNPRIVILEGED, "--bind", tmp_path.parent, image]
    assert re.search(f"ok +MPI: {library}.*2 ranks", run(*launch, "doctor"))
    assert "ranks: 2" in run(*launch, "label", archive, "--model", model, "--out", tmp_path)


def test_the_hosts_python_packages_stay_out(image, tmp_path):
    (tmp_path / "typer.py").write_text("raise SystemExit(3)")
    launch = ["apptainer", "run", *UNPRIVILEGED, "--bind", tmp_path, image]
    assert "cloudhpc 0." in run(*launch, "--version", PYTHONPATH=str(tmp_path))


def test_the_build_check_fails_for_a_missing_architecture(image):
    output = run("apptainer", "exec", *UNPRIVILEGED, image, "python", "/opt/cloudhpc/containers/check.py", 60, status=1)
    assert re.search("torch.* has no code for sm_60\ncloudhpc has no code for sm_60", output)
