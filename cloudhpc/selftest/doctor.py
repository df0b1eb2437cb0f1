"""What is installed, and whether it gives right answers on this machine."""

import os
import platform
from collections.abc import Callable
from functools import partial
from importlib import import_module, metadata
from pathlib import Path
from typing import Literal, NamedTuple

import cloudhpc
from cloudhpc.errors import CloudhpcError, missing_extra
from cloudhpc.parallel import launcher

NVIDIA_DRIVER = Path("/dev/nvidiactl")
# package: its module, and what is lost without it
PACKAGES = {
    "torch": ("torch", None),
    "numpy": ("numpy", None),
    "h5py": ("h5py", None),
    "pyarrow": ("pyarrow.parquet", None),
    "safetensors": ("safetensors", None),
    "pydantic": ("pydantic", "settings files, clustering and labelling"),
    "timm": ("timm", "DINO and DeepCluster"),
    "tensorboard": ("tensorboard", f"logs. {missing_extra('TensorBoard', 'tensorboard')}"),
    "pyproj": ("pyproj", "reading GOES"),
    "pyorbital": ("pyorbital.astronomy", "reading GOES"),
    "pyhdf": ("pyhdf.SD", "reading MODIS"),
    "isal": ("isal.igzip_lib", "reading MODIS and GOES"),
    "netCDF4": ("netCDF4", "reading NetCDF and HDF5 arrays"),
}


class Finding(NamedTuple):
    status: Literal["ok", "absent", "FAILED"]
    subject: str
    detail: str


def doctor() -> list[Finding]:
    """Versions, MPI and devices, and each kernel against its reference on each device.

    Under MPI every rank checks its own devices, and all return the same findings.
    """
    findings = [Finding("ok", "cloudhpc", f"{cloudhpc.__version__}, Python {platform.python_version()}")]
    findings += [_package(name, *use) for name, use in PACKAGES.items()]
    findings += _kernels()
    try:
        world = launcher.join()
    except CloudhpcError as error:
        return [*findings, Finding("FAILED", "MPI", str(error))]
    if world is None:
        return [*findings, _mpi("this process is on its own")]
    reports = world.allgather((platform.node(), findings))
    for rank, (node, theirs) in enumerate(reports[1:], start=1):
        failures = (finding for finding in theirs if finding.status == "FAILED")
        reports[0][1].extend(
            finding._replace(subject=f"rank {rank} on {node}, {finding.subject}") for finding in failures
        )
    return [*reports[0][1], _mpi(f"{world.size} ranks on {len({node for node, _ in reports})} nodes")]


def _package(name: str, module: str, needed_for: str | None) -> Finding:
    try:
        import_module(module)
    except ImportError as error:
        if needed_for and isinstance(error, ModuleNotFoundError):
            return Finding("absent", name, f"needed for {needed_for}")
        return Finding("FAILED", name, str(error))
    return Finding("ok", name, metadata.version(name))


def _mpi(launch: str) -> Finding:
    try:
        import mpi4py

        mpi4py.rc.initialize = False  # asking the version needs no launcher
        library = " ".join(launcher.import_mpi().Get_library_version().splitlines()[0].split())
    except (ImportError, CloudhpcError):
        return Finding("absent", "MPI", f"needed for more than one rank. {launcher.TO_GET_MPI}")
    return Finding("ok", "MPI", f"{library}, mpi4py {mpi4py.__version__}; {launch}")


def _kernels() -> list[Finding]:
    try:
        import torch

        from cloudhpc import _native
        from cloudhpc.ops.dispatch import has_kernels
        from cloudhpc.selftest.kernel_checks import CHECKS, CPU_CHECKS
        from cloudhpc.training.fused import has_apex
        from cloudhpc.training.stepper import precision_for
    except ImportError as error:
        return [Finding("FAILED", "kernels", f"{error}; build them with pip install .")]
    archs = " ".join(f"sm_{arch}" for arch in _native.cuda_archs())
    devices = {torch.device("cpu"): f"{torch.get_num_threads()} threads, {_native.vector_bits()}-bit vectors"}
    for index in range(torch.cuda.device_count()):
        gpu = torch.cuda.get_device_properties(index)
        devices[torch.device("cuda", index)] = (
            f"{gpu.name}, sm_{gpu.major}{gpu.minor}, {gpu.total_memory / 2**30:.0f} GiB"
        )
    findings = [Finding("ok" if archs else "absent", "CUDA kernels", f"built for {archs}" if archs else "not built")]
    if len(devices) == 1:
        findings.append(_no_gpu())
    for device, description in devices.items():
        findings.append(Finding("ok", str(device), description))
        if device.type == "cuda":
            library = "apex" if has_apex(device) else "PyTorch"
            findings.append(Finding("ok", f"training on {device}", f"{precision_for(device)}, {library}'s optimizers"))
        how = "compiled" if has_kernels(device) else "not compiled for this device, so PyTorch stands in"
        checks = CPU_CHECKS if device.type == "cpu" else CHECKS
        findings += [_check(f"{name} on {device}", how, partial(check, device)) for name, check in checks.items()]
    return findings


def _no_gpu() -> Finding:
    """A job that was given GPUs must not spend its hours on the CPU."""
    given = os.environ.get("CUDA_VISIBLE_DEVICES", "")
    if given not in ("", "-1", "NoDevFiles") and NVIDIA_DRIVER.exists():
        cause = "its CUDA is too new for the driver, it is a CPU build, or Apptainer needs --nv"
        return Finding("FAILED", "GPU", f"this job was given GPU {given}, but PyTorch sees none: {cause}")
    return Finding("absent", "GPU", "PyTorch sees none")


def _check(subject: str, how: str, check: Callable[[], None]) -> Finding:
    try:
        check()
    except (AssertionError, RuntimeError) as error:
        return Finding("FAILED", subject, " ".join(str(error).split()))
    return Finding("ok", subject, f"{how}; agrees with its reference")
