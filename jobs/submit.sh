#!/usr/bin/env bash
# Submits one job to Slurm or PBS, with the site's options: jobs/submit.sh train_dino patches.h5 runs/dino
# shellcheck source=jobs/lib/job.sh
source "$(dirname "$0")/lib/job.sh"
check_arguments 2 "{patches,train_ricc,train_dino,train_deepcluster,cluster,label} ARGUMENT..." "$@"
# shellcheck disable=SC2034
AGAIN=("$JOBS/submit.sh" "$@")
submit_job "$1" "" "${@:2}"
