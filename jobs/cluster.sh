#!/usr/bin/env bash
# Finds the classes: sbatch jobs/cluster.sh STORE RUN MODEL [OPTION...]
#SBATCH --job-name=cluster --output=%x-%j.out --open-mode=append --ignore-pbs
#SBATCH --nodes=1 --ntasks=1 --cpus-per-task=16 --mem=32G
#SBATCH --time=04:00:00 --requeue
#PBS -N cluster -j oe -r y
#PBS -l select=1:ncpus=16:mpiprocs=1:mem=32gb
#PBS -l walltime=04:00:00

# Slurm runs a copy of this file, but knows the original's path, which some versions give with its arguments.
script=$0
[[ $0 != */slurm_script ]] || script=$(squeue --noheader --jobs="$SLURM_JOB_ID" --format=%o)
# shellcheck source=jobs/lib/job.sh
source "$(dirname "${script%%.sh *}")/lib/job.sh" || exit 2

check_arguments 3 "STORE RUN MODEL [OPTION...]" "$@"
run_job cluster "$1" --run "$2" --out "${@:3}"
