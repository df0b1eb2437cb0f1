#!/usr/bin/env bash
# Trains RICC on four V100s: sbatch jobs/train_ricc.sh STORE RUN [OPTION...]
#SBATCH --job-name=train_ricc --output=%x-%j.out --open-mode=append --ignore-pbs
#SBATCH --nodes=1 --ntasks-per-node=4 --gres=gpu:v100:4 --cpus-per-task=4 --mem=64G
#SBATCH --time=12:00:00 --requeue --signal=B:USR1@300
#PBS -N train_ricc -j oe -r y
#PBS -l select=1:ncpus=16:mpiprocs=4:ngpus=4:mem=64gb
#PBS -l walltime=12:00:00

# Slurm runs a copy of this file, but knows the original's path, which some versions give with its arguments.
script=$0
[[ $0 != */slurm_script ]] || script=$(squeue --noheader --jobs="$SLURM_JOB_ID" --format=%o)
# shellcheck source=jobs/lib/job.sh
source "$(dirname "${script%%.sh *}")/lib/job.sh" || exit 2

check_arguments 2 "STORE RUN [OPTION...]" "$@"
run_job train ricc "$1" --out "${@:2}"
