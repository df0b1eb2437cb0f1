# shellcheck shell=bash disable=SC2034
# Your cluster. This is the only file to edit.

# slurm or pbs. By default it is Slurm wherever there is an sbatch.
SCHEDULER=

# The account to charge, under PBS too.
export SBATCH_ACCOUNT=

# Options for sbatch or qsub, which override the templates'. Training gets the first, and other jobs the second.
GPU_OPTIONS=() # (--partition=gpu --nodes=2), or for PBS (-q gpu -l select=2:ncpus=16:mpiprocs=4:ngpus=4)
CPU_OPTIONS=() # (--partition=cpu)

# The full path of an Apptainer image, and the folders that it must see. With no image, jobs use
# the cloudhpc that `prepare` puts on PATH, or else this clone's .venv.
IMAGE=
BINDS= # /scratch,/data
APPTAINER_OPTIONS=() # for apptainer run

# Options for srun, or under PBS for mpiexec. `srun --mpi=list` shows your choices.
SRUN_OPTIONS=(--mpi=pmi2)
MPIEXEC_OPTIONS=()

# Runs at the start of each job.
prepare() {
    : # module load apptainer
}
