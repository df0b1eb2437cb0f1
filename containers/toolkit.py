"""Installs conda-forge packages in FOLDER/cuda, as PyPI has no nvcc for CUDA 12: toolkit.py FOLDER SPEC..."""

import asyncio
import sys
from pathlib import Path

import rattler


async def install(folder: Path, specs: list[str]) -> None:
    gateway = rattler.Gateway(cache_dir=folder / "index")
    machine = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], specs, gateway=gateway, virtual_packages=machine)
    await rattler.install(records, folder / "cuda", cache_dir=folder / "packages", show_progress=False)


if __name__ == "__main__":
    asyncio.run(install(Path(sys.argv[1]), sys.argv[2:]))
