#!/usr/bin/env bash
# Builds the kernels for this machine's GPUs, tests them plainly and under compute-sanitizer, and times them.
set -euo pipefail
python=$1

archs=$("$python" -c '
import torch
print(*{"%d%d" % torch.cuda.get_device_capability(i) for i in range(torch.cuda.device_count())})')
if [[ -z $archs ]]; then
    echo "gpu-check: PyTorch in $python sees no GPU" >&2
    exit 2
fi

set -x
CLOUDHPC_CUDA_ARCHS=${CLOUDHPC_CUDA_ARCHS:-$archs} "$python" setup.py --quiet build_ext --inplace
"$python" -m cloudhpc doctor
"$python" -m pytest -q tests/kernels tests/methods tests/training/test_{batches,gpu,stepper}.py \
    --ignore tests/kernels/test_cuda_source.py
for tool in memcheck racecheck synccheck; do
    # Without PyTorch's allocator each tensor is its own allocation, so that an overrun shows.
    PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --tool "$tool" --error-exitcode 1 \
        --kernel-name kns=cloudhpc "$python" -m cloudhpc doctor
done
"$python" -m benchmarks.gpu
