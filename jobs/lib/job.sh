# shellcheck shell=bash
# What every job does: check the stack, run one command, and carry on in a new turn if it is asked to stop.

SAVED=75 MOST_RESTARTS=100

# run_job COMMAND ARGUMENT... returns the status of `cloudhpc COMMAND ARGUMENT...`.
run_job() {
    local status=$SAVED warned='' ended='' launcher='' program=(cloudhpc)
    trap 'warned=yes; ask_to_save' USR1
    trap 'ended=yes; ask_to_save' TERM
    enter_job "$1" || return
    prepare
    PATH=$PATH:$JOBS/../.venv/bin
    if [[ $IMAGE ]]; then
        [[ ! -e /dev/nvidiactl ]] || APPTAINER_OPTIONS+=(--nv)
        program=(apptainer run ${BINDS:+--bind "$BINDS"} "${APPTAINER_OPTIONS[@]}" "$IMAGE")
    fi

    if ! "${LAUNCHER[@]}" "${program[@]}" doctor </dev/null; then
        if ! preempted; then
            echo "cloudhpc doctor failed, so $1 was not started. Check $SITE" >&2
            return 2
        fi
    elif [[ ! $warned$ended ]]; then
        # In the background, as bash runs no trap until a command in the foreground ends.
        "${LAUNCHER[@]}" "${program[@]}" "$@" &
        launcher=$!
        while kill -0 $launcher 2>/dev/null; do wait $launcher; done
        wait $launcher
        status=$?
    fi

    # A signal kills a command that is starting or has nothing to save. 1 and 2 are a command's own failures.
    if ((status == SAVED)) || { ((status > 2)) && { [[ $warned ]] || preempted; }; }; then
        if [[ $ended ]] || cancelled; then
            echo "The scheduler has ended this job. What is done is saved." >&2
        elif ((RESTARTS >= MOST_RESTARTS)); then
            echo "Giving up after $RESTARTS restarts. Submit the job again, with more time." >&2
        else
            echo "Requeueing, to carry on." >&2
            requeue
        fi
        return $SAVED
    fi
    return "$status"
}

# srun would answer SIGTERM by killing its tasks.
ask_to_save() {
    [[ ! $launcher ]] || kill -USR1 "$launcher" 2>/dev/null
}

# usage COUNT SYNOPSIS ARGUMENT...
usage() {
    (($# - 2 >= $1)) || { echo "Arguments: $2" >&2; exit 2; }
}

# submit_job JOB ID_TO_WAIT_FOR ARGUMENT... prints the new job's id.
submit_job() {
    local options=("${CPU_OPTIONS[@]}")
    [[ $1 != train_* ]] || options=("${GPU_OPTIONS[@]}")
    grep -qs '^run_job' "$JOBS/$1.sh" || { echo "$JOBS has no job $1" >&2; return 2; }
    submit "$JOBS/$1.sh" "${@:2}"
}

JOBS=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
SITE=${CLOUDHPC_SITE:-$JOBS/site.sh}
# shellcheck source=jobs/site.sh
source "$SITE" || exit 2
if [[ ! $SCHEDULER ]]; then
    SCHEDULER=slurm
    if [[ ${PBS_JOBID-} && ! ${SLURM_JOB_ID-} ]] || ! command -v sbatch >/dev/null; then SCHEDULER=pbs; fi
fi
# shellcheck source=jobs/lib/slurm.sh
source "$JOBS/lib/$SCHEDULER.sh" || exit 2
