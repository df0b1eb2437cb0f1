# shellcheck shell=sh
# Read at each start of an image. These override the host's variables, and APPTAINERENV_NAME overrides these.
export PATH="/opt/cloudhpc/venv/bin:$PATH"

# The host's modules and ~/.local must not shadow the locked packages. Apptainer would undo an unset.
export PYTHONPATH='' PYTHONHOME='' PYTHONNOUSERSITE=1

[ -w "$HOME" ] || export CUPY_CACHE_IN_MEMORY=1

# Without setuid, each rank has its own user namespace, and hangs if it reaches into another's memory.
export MPIR_CVAR_CH4_CMA_ENABLE=0 UCX_POSIX_USE_PROC_LINK=n FI_SHM_DISABLE_CMA=1
export OMPI_MCA_btl_vader_single_copy_mechanism=none
