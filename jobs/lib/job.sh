# shellcheck shell=bash
# What every job does: check the stack, run one command, and carry on in a new turn if it is asked to stop.

SAVED=75 MOST_RESTARTS=100
SECONDS_TO_SAVE=200 # of the warning's 300

# run_job COMMAND ARGUMENT... returns the status of `cloudhpc COMMAND ARGUMENT...`.
run_job() {
    local status=$SAVED warned='' ended='' warn_at='' program=(cloudhpc)
    trap 'warned=$SECONDS' USR1
    trap 'ended=yes' TERM
    enter_job "$1" || return
    prepare
    PATH=$PATH:$JOBS/../.venv/bin
    if [[ $IMAGE ]]; then
        [[ ! -e /dev/nvidiactl ]] || APPTAINER_OPTIONS+=(--nv)
        program=(apptainer run ${BINDS:+--bind "$BINDS"} "${APPTAINER_OPTIONS[@]}" "$IMAGE")
    fi

    if "${LAUNCHER[@]}" "${program[@]}" doctor </dev/null; then
        supervise "${LAUNCHER[@]}" "${program[@]}" "$@"
        status=$?
    elif ! preempted; then
        echo "cloudhpc doctor failed, so $1 was not started. Check $SITE" >&2
        return 2
    fi

    # What was cut off before it could save resumes too. If it had really failed, it fails again unprovoked.
    if ((status == SAVED)) || { ((status > 1)) && { [[ $warned ]] || preempted; }; }; then
        if [[ $ended ]] || cancelled; then
            echo "The scheduler has ended this job." >&2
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

# Runs a launcher. After a warning or SIGTERM it asks the command to save, and ends one that takes too long.
supervise() {
    local launcher stop_file=$PWD/.stop-$$-$RANDOM
    CLOUDHPC_STOP_FILE=$stop_file "$@" &
    launcher=$!
    while kill -0 $launcher 2>/dev/null; do
        [[ ! $warn_at ]] || ((SECONDS < warn_at)) || warned=$warn_at
        [[ ! $warned$ended || -e $stop_file ]] || : >"$stop_file"
        if [[ $warned ]] && ((SECONDS > warned + SECONDS_TO_SAVE)); then
            kill $launcher
            wait $launcher
            rm -f "$stop_file"
            return $SAVED
        fi
        sleep 0.5
    done
    rm -f "$stop_file"
    wait $launcher
}

# submit_job JOB ID_TO_WAIT_FOR ARGUMENT... prints the new job's id.
submit_job() {
    local options
    case $1 in
    patches | label) options=("${CPU_OPTIONS[@]}") ;;
    cluster) options=("${CLUSTER_OPTIONS[@]}") ;;
    train_ricc | train_dino | train_deepcluster) options=("${GPU_OPTIONS[@]}") ;;
    *) echo "$JOBS has no job $1" >&2 && return 2 ;;
    esac
    submit "$JOBS/$1.sh" "${@:2}"
}

# check_arguments COUNT SYNOPSIS ARGUMENT...
check_arguments() {
    if (($# - 2 < $1)); then
        echo "Arguments: $2" >&2
    elif [[ " $* " == *" --overwrite "* ]]; then
        echo "A job can't take --overwrite, as each restart would erase its work. Remove the old output instead." >&2
    else
        return 0
    fi
    exit 2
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
