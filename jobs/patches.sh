#!/usr/bin/env bash
# Cuts a patch store: sbatch jobs/patches.sh STORE INPUT... [OPTION...]
#SBATCH --job-name=patches --output=%x-%j.out --open-mode=append --ignore-pbs
#SBATCH --nodes=1 --ntasks-per-node=32 --cpus-per-task=1 --mem-per-cpu=2G
#SBATCH --time=12:00:00 --requeue --signal=B:USR1@300
#PBS -N patches -j oe -r y
#PBS -l select=1:ncpus=32:mpiprocs=32:mem=64gb
#PBS -l walltime=12:00:00

# Slurm runs a copy of this file, but knows the original's path, which some versions give with its arguments.
script=$0
[[ $0 != */slurm_script ]] || script=$(squeue --noheader --jobs="$SLURM_JOB_ID" --format=%o)
# shellcheck source=jobs/lib/job.sh
source "$(dirname "${script%%.sh *}")/lib/job.sh" || exit 2

check_arguments 2 "STORE INPUT... [OPTION...]" "$@"
run_job patches --out "$@"
status=$?
# Any large archive has a few bad granules. The store is whole without them, so later jobs may start.
[[ $status == 1 && -f $1 && ! -e $1.partial/_manifest.json ]] || exit $status
