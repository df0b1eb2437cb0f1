# shellcheck shell=bash disable=SC2034,SC2154

RESTARTS=${SLURM_RESTART_COUNT:-0}

# submit TEMPLATE ID_TO_WAIT_FOR ARGUMENT..., with the caller's `options`.
submit() {
    local id
    id=$(sbatch --parsable "${options[@]}" \
        ${2:+--dependency="afterok:$2" --kill-on-invalid-dep=yes} "$1" "${@:3}") || return
    echo "${id%%;*}"
}

enter_job() {
    # --kill-on-bad-exit would replace the status of ranks that end together with that of its own kill.
    # Some versions of srun don't inherit --cpus-per-task.
    LAUNCHER=(srun --kill-on-bad-exit=0 --wait=60 --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" "${SRUN_OPTIONS[@]}")
    # Submitting from within an allocation passes these on, and srun refuses a mix.
    unset SLURM_MEM_PER_NODE SLURM_MEM_PER_CPU SLURM_MEM_PER_GPU
    export OMP_NUM_THREADS=${OMP_NUM_THREADS:-${SLURM_CPUS_PER_TASK:-1}}
}

# A busy controller times out.
patiently() {
    for _ in 1 2 3 4; do
        "$@" && return
        sleep 5
    done
    return 1
}

job_field() {
    patiently squeue --noheader --jobs="$SLURM_JOB_ID" --Format="$1"
}

# In its grace time, a pre-empted job's tasks get SIGTERM and its script gets nothing.
preempted() {
    [[ $(job_field PreemptTime) == [0-9]* ]]
}

# Or already requeued by Slurm. Requeueing a cancelled job would bring it back.
cancelled() {
    local state
    state=$(job_field State) && [[ $state != RUNNING* ]]
}

requeue() {
    patiently scontrol requeue "$SLURM_JOB_ID"
}
