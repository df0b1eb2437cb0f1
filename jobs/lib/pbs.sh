# shellcheck shell=bash disable=SC2034,SC2154
# PBS passes a script no arguments and gives no warning of the time limit, and only operators can requeue.

RESTARTS=${CLOUDHPC_RESTARTS:-0}
WARNING_SECONDS=300

# PBS's own umask would hide results from the user's group.
# submit TEMPLATE ID_TO_WAIT_FOR ARGUMENT..., with the caller's `options`. AGAIN is the command to go on with.
submit() {
    {
        grep '^#PBS' "$1"
        printf 'export CLOUDHPC_SITE=%q\n' "$SITE"
        printf 'export CLOUDHPC_RESTARTS=%q CLOUDHPC_AGAIN=%q\n' "$RESTARTS" "$(printf '%q ' "${AGAIN[@]}")"
        printf '%q ' exec bash "$1" "${@:3}"
        echo
    } | qsub -S /bin/bash -W "umask=$(umask)" ${SBATCH_ACCOUNT:+-A "$SBATCH_ACCOUNT"} "${options[@]}" ${2:+-W "depend=afterok:$2"}
}

enter_job() {
    cd "$PBS_O_WORKDIR" || return 2
    LAUNCHER=()
    [[ $1 != cluster ]] || return 0 # one task, which Open MPI would bind to one core
    LAUNCHER=(mpiexec -n "$(wc -l <"$PBS_NODEFILE")" "${MPIEXEC_OPTIONS[@]}")
    unset OMP_NUM_THREADS # PBS sets it for a whole chunk. Without it, the ranks divide their cores
    warn_before_limit
}

warn_before_limit() {
    local limit
    limit=$(qstat -f "$PBS_JOBID" | awk -F '[=:]' '/Resource_List.walltime/ { print $2 * 3600 + $3 * 60 + $4 }')
    if ((${limit:-0} <= WARNING_SECONDS)); then
        echo "qstat shows no walltime above $WARNING_SECONDS s, so this job won't resubmit itself." >&2
        return
    fi
    warn_at=$((limit - WARNING_SECONDS))
}

# PBS itself reruns a job that it pre-empts.
preempted() {
    false
}

# qdel shows as SIGTERM.
cancelled() {
    false
}

# As a new job. This one then fails, so PBS drops the jobs that waited for it; a chain submits those anew.
requeue() {
    CLOUDHPC_RESTARTS=$((RESTARTS + 1)) bash -c "${CLOUDHPC_AGAIN:?this job was not submitted by submit.sh}"
}
