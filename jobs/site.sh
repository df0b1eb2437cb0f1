# shellcheck shell=bash disable=SC2034
# Your cluster. This is the only file to edit.

# slurm or pbs. By default it is Slurm wherever there is an sbatch.
SCHEDULER=

# The account to charge, under PBS too.
export SBATCH_ACCOUNT=${SBATCH_ACCOUNT-}

# Options for sbatch or qsub, which override the templates'. Under PBS, such as (-q cpu -l walltime=06:00:00).
GPU_OPTIONS=()     # training, such as (--partition=gpu --nodes=2)
CPU_OPTIONS=()     # cutting and labelling, such as (--partition=cpu --nodes=8)
CLUSTER_OPTIONS=() # clustering, which is one task

# The full path of an Apptainer image, and the folders that it must see. With no image, jobs use
# the cloudhpc that `prepare` puts on PATH, or else this clone's .venv.
IMAGE=
BINDS= # /scratch,/data
APPTAINER_OPTIONS=() # for apptainer run

# Options for srun, or under PBS for mpiexec. `srun --mpi=list` shows your choices.
SRUN_OPTIONS=(--mpi=pmi2)
MPIEXEC_OPTIONS=() # for Open MPI, (--bind-to none)

# Runs at the start of each job.
prepare() {
    : # module load apptainer
}
