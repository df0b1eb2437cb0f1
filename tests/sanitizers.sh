#!/usr/bin/env bash
# Builds the CPU kernels with AddressSanitizer and UBSan, and runs their tests.
set -euo pipefail
python=$1
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

flags="-fsanitize=address,undefined -fno-sanitize-recover=all"
CLOUDHPC_CUDA_ARCHS=none CXXFLAGS=$flags LDFLAGS=$flags \
    "$python" setup.py --quiet build --build-lib "$scratch/lib" --build-temp "$scratch/objects"
# Python itself isn't instrumented, so the runtime is loaded first, and C++'s after it for exceptions.
LD_PRELOAD="$(c++ -print-file-name=libasan.so) $(c++ -print-file-name=libstdc++.so)"
export LD_PRELOAD ASAN_OPTIONS=detect_leaks=0 PYTHONPATH=$scratch/lib PYTHONSAFEPATH=1
library=$("$python" -c 'import cloudhpc._native as native; print(native.__file__)')
[[ $library == "$scratch"/* ]]
nm --dynamic "$library" | grep -c __asan_report
"$python" -m pytest -q --capture=sys --override-ini "pythonpath=$scratch/lib ." tests/kernels \
    --ignore tests/kernels/test_cuda_source.py -k 'not compile and not narrow'
