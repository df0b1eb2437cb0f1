#!/usr/bin/env bash
# Builds the CPU kernels with AddressSanitizer and UBSan, and runs their tests.
set -euo pipefail
python=$(realpath --no-symlinks "$1")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

flags="-fsanitize=address,undefined -fno-sanitize-recover=all"
CLOUDHPC_CUDA_ARCHS=none CXXFLAGS=$flags LDFLAGS=$flags \
    "$python" setup.py --quiet build --build-lib "$scratch/lib" --build-temp "$scratch/objects"
# From there, the tests can't find the checkout's own build.
cp -R tests pyproject.toml "$scratch/lib"
cd "$scratch/lib"
nm --dynamic cloudhpc/_native*.so | grep -c __asan_report
# Python itself isn't instrumented, so the runtime is loaded first, and C++'s after it for exceptions.
LD_PRELOAD="$(c++ -print-file-name=libasan.so) $(c++ -print-file-name=libstdc++.so)" ASAN_OPTIONS=detect_leaks=0 \
    "$python" -m pytest -q -rf --capture=sys tests/kernels --ignore tests/kernels/test_cuda_source.py -k 'not torch_compile'
