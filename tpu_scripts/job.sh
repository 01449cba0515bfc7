# shellcheck shell=bash
# The part that runs in a Hugging Face job. hf_job.sh sends its text, so the cloned repository need not have it.
# Its arguments: REPO REF TIME_LIMIT BUCKET TRAINING_FLAGS..., with the time in seconds.
set -euo pipefail

MOST_MARGIN=600 # seconds of the time limit that are kept for saving
FEWEST_TRIES=10

repo=$1 ref=$2 limit=$3 bucket=$4
shift 4
margin=$((limit / 5 < MOST_MARGIN ? limit / 5 : MOST_MARGIN))

say() { printf '%s\n' "$*" >&2; }

# Train until the time is nearly up, and return training's status.
train() {
  local pid stop_at=$((limit - margin)) stopping=''
  trap 'stop_at=$SECONDS' TERM
  python -u -m train "$@" &
  pid=$!
  while kill -0 "$pid" 2>/dev/null; do
    if [[ -z $stopping ]] && ((SECONDS >= stop_at)); then
      say 'The job is about to end, so training is asked to save and stop.'
      kill -TERM "$pid"
      stopping=yes
    elif ((SECONDS > stop_at + margin / 2 + 1)); then
      kill -KILL "$pid"
    fi
    sleep 0.2
  done
  wait "$pid"
}

# The run's folder, if it holds a checkpoint.
saved_run() {
  local checkpoint folders=(runs/*)
  while (($#)); do
    case $1 in
      --out) folders=("${2-}") ;;
      --out=*) folders=("${1#*=}") ;;
    esac
    shift
  done
  for checkpoint in "${folders[0]}"/checkpoints/[0-9]*; do
    if [[ -d $checkpoint ]]; then echo "${folders[0]}" && return; fi
  done
  return 1
}

# Copy a run off this disk. It keeps trying for as long as the job had run, after which training again is cheaper.
rescue() {
  local place tries=0 give_up_at=$((2 * SECONDS))
  place=hf://buckets/$bucket/$(date -u +%Y%m%d-%H%M%S)
  until hf buckets create "$bucket" --private --exist-ok && hf buckets sync "$1" "$place"; do
    ((++tries < FEWEST_TRIES || SECONDS < give_up_at)) || return 1
    say 'warning: the run could not be copied yet. The job keeps trying, and is billed meanwhile.'
    sleep "${JAXRL_POLL_SECONDS:-60}"
  done
  say "The run is saved in a private bucket. To export or resume it: hf buckets sync $place runs/rescued"
}

git clone -- "$repo" jaxrl-games
cd jaxrl-games
git checkout "$ref"
pip install --quiet -c constraints.txt -e '.[gpu]'

status=0
train "$@" || status=$?
((status)) || exit 0
if run=$(saved_run "$@"); then
  rescue "$run" || say "error: the run could not be copied to the bucket $bucket, and ends with this job's disk."
else
  say 'error: training ended before its first checkpoint, so nothing is saved.'
fi
exit "$status"
