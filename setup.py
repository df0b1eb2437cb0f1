"""Builds csrc/ into cloudhpc._native, with the CUDA kernels whenever nvcc is found.

CLOUDHPC_CUDA_ARCHS="70 90" limits the architectures, and "none" leaves CUDA out.
"""

import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nanobind
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

OLDEST_ARCH = 70  # V100
NANOBIND = Path(nanobind.include_dir()).parent


def sources(pattern: str) -> list[str]:
    return sorted(str(path) for path in Path("csrc").rglob(pattern))


def find_nvcc() -> str | None:
    home = os.environ.get("CUDA_HOME")
    folders = [f"{home}/bin"] if home else [os.environ["PATH"], "/usr/local/cuda/bin"]
    return shutil.which("nvcc", path=os.pathsep.join(folders))


def cuda_archs(nvcc: str) -> list[int]:
    if chosen := os.environ.get("CLOUDHPC_CUDA_ARCHS"):
        return [] if chosen == "none" else sorted(int(arch) for arch in chosen.replace(",", " ").split())
    codes = subprocess.check_output([nvcc, "--list-gpu-code"], text=True).split()
    archs = {int(code[3:]) for code in codes if code[3:].isdigit()}
    return sorted(arch for arch in archs if arch >= OLDEST_ARCH)


def cuda_library_folders(nvcc: str) -> list[str]:
    """nvcc may be a wrapper script, so ask it where its toolkit's libraries are."""
    plan = subprocess.run([nvcc, "--dryrun", "any.cu"], capture_output=True, text=True).stderr
    words = " ".join(line for line in plan.splitlines() if "LIBRARIES=" in line).replace('"', " ").split()
    folders = [word[2:] for word in words if word.startswith("-L") and not word.endswith("stubs")]
    return [*folders, str(Path(nvcc).resolve().parents[1] / "lib")]


class BuildNative(build_ext):
    def build_extension(self, ext: Extension) -> None:
        Path(self.build_temp).mkdir(parents=True, exist_ok=True)
        ext.sources.append(str(shutil.copy(NANOBIND / "src/nb_combined.cpp", self.build_temp)))
        nvcc = find_nvcc()
        if nvcc and (archs := cuda_archs(nvcc)):
            with ThreadPoolExecutor() as pool:
                ext.extra_objects += pool.map(lambda cu: self.compile_cuda(nvcc, cu, archs), sources("*.cu"))
            ext.define_macros.append(("CLOUDHPC_CUDA_ARCHS", ",".join(map(str, archs))))
            ext.library_dirs += cuda_library_folders(nvcc)
            # Static, so that the module also loads on nodes that have no CUDA.
            ext.libraries += ["cudart_static", "dl", "rt", "pthread"]
        self.force = True  # time stamps don't show a change of architectures
        super().build_extension(ext)

    def compile_cuda(self, nvcc: str, source: str, archs: list[int]) -> str:
        target = str(Path(self.build_temp, source.replace(os.sep, "_") + ".o"))
        code = [f"-gencode=arch=compute_{arch},code=sm_{arch}" for arch in archs]
        code.append(f"-gencode=arch=compute_{archs[-1]},code=compute_{archs[-1]}")  # PTX, for later GPUs
        flags = ["-std=c++17", "-O3", "-lineinfo", "-Icsrc", "-Xcompiler=-fPIC,-fvisibility=hidden"]
        subprocess.run([nvcc, *flags, *code, "-c", source, "-o", target], check=True)
        return target


native = Extension(
    "cloudhpc._native",
    sources("*.cpp"),
    include_dirs=["csrc", *(str(NANOBIND / part) for part in ("include", "src", "ext/robin_map/include"))],
    extra_compile_args=[
        *("-std=c++17", "-O3", "-g0", "-fopenmp", "-fvisibility=hidden", "-fno-strict-aliasing"),
        *("-ffp-contract=fast", "-fno-math-errno", "-fno-trapping-math", "-fno-wrapv", "-Wno-psabi"),
    ],
    extra_link_args=["-fopenmp"],
    language="c++",
)

setup(ext_modules=[native], cmdclass={"build_ext": BuildNative})
