# shellcheck shell=sh
# Read at each start of an image.
export PATH="/opt/cloudhpc/venv/bin:$PATH"

# The host's modules and ~/.local must not shadow the locked packages.
unset PYTHONPATH PYTHONHOME
export PYTHONNOUSERSITE=1

[ -w "$HOME" ] || export CUPY_CACHE_IN_MEMORY=1

# MPICH speaks to launchers by PMI, and Open MPI by PMIx. A site's own choice comes first.
if [ -n "${PMIX_RANK-}" ] && [ -z "${PMI_RANK-}" ]; then
    export MPI4PY_LIBMPI="${MPI4PY_LIBMPI:-libmpi.so.40}"
fi
