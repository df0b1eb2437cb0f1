#!/usr/bin/env bash
# Submits patches, train, cluster and label, each waiting for the last:
#   jobs/chain.sh ricc work /data/modis patches: --sample 1000000 cluster: -k 42
# shellcheck source=jobs/lib/job.sh
source "$(dirname "$0")/lib/job.sh"
check_arguments 3 "METHOD FOLDER INPUT... [{patches,train,cluster,label}: OPTION...]..." "$@"
[[ -f $JOBS/train_$1.sh ]] || { echo "The methods are ricc, dino and deepcluster, not $1" >&2; exit 2; }
words=("$@") method=$1 store=$2/patches.h5 run=$2/$1/run model=$2/$1/model.safetensors atlas=$2/$1/atlas

# Adds to `arguments` the words that follow `SECTION:`.
take() {
    local word section=inputs
    for word in "${words[@]:2}"; do
        case $word in
        patches: | train: | cluster: | label:) section=${word%:} ;;
        *) [[ $section != "$1" ]] || arguments+=("$word") ;;
        esac
    done
}

id='' first=${CLOUDHPC_FIRST_STAGE:-patches}
for stage in patches train cluster label; do
    [[ $id || $stage == "$first" ]] || continue
    job=$stage
    case $stage in
    patches) arguments=("$store") && take inputs ;;
    train) job=train_$method arguments=("$store" "$run") ;;
    cluster) arguments=("$store" "$run" "$model") ;;
    label) arguments=("$model" "$atlas") && take inputs ;;
    esac
    take $stage
    # shellcheck disable=SC2034
    AGAIN=(env "CLOUDHPC_FIRST_STAGE=$stage" "$JOBS/chain.sh" "$@")
    id=$(submit_job "$job" "$id" "${arguments[@]}") || { echo "Not submitted: $job and what follows it" >&2; exit 2; }
    echo "$job: $id"
done
