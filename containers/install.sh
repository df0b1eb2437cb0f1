#!/usr/bin/env bash
# The steps of both images: install.sh LOCK_FILE "ARCHS" APEX_COMMIT, where the commit may be "none".
set -euo pipefail
lock=$1 archs=$2 apex=$3
home=/opt/cloudhpc
export PATH=$home/venv/bin:$PATH PIP_NO_CACHE_DIR=1 DEBIAN_FRONTEND=noninteractive

# HDF4, HDF5, NetCDF and MPICH come in wheels. Open MPI is for hosts that launch with it.
apt-get update
apt-get install --yes --no-install-recommends ca-certificates g++ git libopenmpi3 python3-venv

# Debian's Python is too old for cloudhpc, so it only fetches conda-forge's.
python3 -m venv $home/build/tools
$home/build/tools/bin/pip install py-rattler==0.30.2
conda_forge=("$home/build/tools/bin/python" "$home/containers/conda_forge.py" "$home/build/cache")
"${conda_forge[@]}" $home/python "python=$(<$home/source/.python-version)"
$home/python/bin/python -m venv $home/venv
pip install --no-deps --requirement "$home/containers/$lock"

# apex refuses any nvcc but that of torch's own CUDA version, and needs the libraries' headers.
cuda=$(python -c 'import torch; print(torch.version.cuda)')
packages=("cuda-version=$cuda" cuda-nvcc-impl)
[[ $apex == none ]] || packages+=(cuda-libraries-dev)
"${conda_forge[@]}" $home/build/cuda "${packages[@]}"
targets=$home/build/cuda/targets/$(uname -m)-linux
export CUDA_HOME=$home/build/cuda CPATH=$targets/include LIBRARY_PATH=$targets/lib

CLOUDHPC_CUDA_ARCHS=$archs pip install --no-deps --no-build-isolation $home/source
if [[ $apex != none ]]; then
    TORCH_CUDA_ARCH_LIST=$(sed -E 's/([0-9]+)([0-9])/\1.\2/g' <<<"$archs") \
        pip install --no-deps --no-build-isolation --config-settings "--build-option=--cpp_ext --cuda_ext" \
        "git+https://github.com/NVIDIA/apex.git@$apex"
    python -c 'import torch, amp_C, fused_layer_norm_cuda, apex.optimizers, apex.normalization'
fi
pip check
python $home/containers/check.py "$archs"

apt-get clean
rm -rf $home/build $home/source /var/lib/apt/lists/*
