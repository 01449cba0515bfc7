#!/usr/bin/env bash
# usage: supervise.sh --type TYPE --out gs://BUCKET/RUN [OPTIONS] [-- TRAINING FLAGS]
#
# Create, set up and launch, and do so again after each preemption. Delete the slice when the run has finished or failed.
# A slice that cannot be reached is never deleted: it is billed, and asked again, until it answers.
# Ctrl-C leaves the slice training, and the same command takes it up again.
#
#   --type, --topology, --spot, --runtime, --service-account
#                       as for create.sh
#   --out gs://PATH     the run folder, which must outlive the slice
#   --attempts N        the most times to start, the first included (default: 10)
#   --keep              do not delete the slice at the end

# shellcheck source=tpu_scripts/cloud.sh
source "$(dirname "$0")/cloud.sh"

TYPE='' TOPOLOGY='' SPOT='' RUNTIME='' SERVICE_ACCOUNT='' OUT='' ATTEMPTS=10 KEEP=''
parse_slice '--type --topology --runtime --service-account --out --attempts' '--spot --keep --' "$@"
check --out "$OUT" 'gs://[^/]+/.+' 'gs://BUCKET/RUN, which outlives the slice'
check --attempts "$ATTEMPTS" '[1-9][0-9]*' 'a whole number from 1'
reserve --out --platform --cluster
check_trains
ours=": running $(fingerprint "$OUT" "${TRAINING[@]}")"

step() {
  "$BASH" "$SCRIPTS/$1.sh" --slice "$SLICE" --zone "$ZONE" --project "$PROJECT" --api "$API" ${PRINT:+--print} "${@:2}"
}
create() {
  step create --type="$TYPE" --topology="$TOPOLOGY" --runtime="$RUNTIME" --service-account="$SERVICE_ACCOUNT" \
    --keep-asking ${SPOT:+--spot}
}
launch() { step launch --out "$OUT" -- "${TRAINING[@]}"; }

# Find mistakes before anything is paid for.
PRINT=yes create >/dev/null
PRINT=yes launch >/dev/null

if [[ $PRINT ]]; then
  note "One attempt, of at most $ATTEMPTS. The slice is deleted between attempts if it was preempted."
  create && step setup && launch
  note "At each poll:"
  slice_state && worker_states
  [[ $KEEP ]] || step delete
  exit
fi

# A slice is deleted only on a report: the API's that it is dead, or every worker's of how its work has ended.
# A call that fails, or an answer that is missing, may be the fault of our own connection.
outcome='' # of the present attempt, once it is known
workers=0  # the most that have answered at once

some() { grep -qE "($1)\$" <<<"$STATES"; }
all() { ! grep -qvE "($1)\$" <<<"$STATES"; }
others_run() { grep ': running' <<<"$STATES" | grep -v "$ours\$" >/dev/null; }

# Set STATES, unless a worker's answer is missing.
all_answer() {
  local count
  STATES=$(worker_states 2>/dev/null) || return
  count=$(grep -c . <<<"$STATES")
  ((count >= workers)) || return
  workers=$count
}

# Wait until every worker answers, and set STATES. Fails, having set `outcome`, if the API reports the slice gone.
look() {
  local polls=0
  while :; do
    await_state
    case $STATE in
      dead) outcome=preempted && return 1 ;;
      absent)
        all_answer && return 0
        outcome=deleted && return 1
        ;;
      ready) all_answer && return 0 ;;
    esac
    remind $((++polls)) "not every worker answers, and the API does not report the slice as lost." \
      'Find the cause with logs.sh --status, or end the supervisor and run delete.sh.'
    pause
  done
}

# Have a slice ready, or set `outcome`.
obtain() {
  until create; do
    await_state
    case $STATE in
      dead) outcome=preempted && return ;;
      absent) outcome=refused && return ;;
    esac
    pause
  done
}

# Training that runs on only some workers holds their chips.
clear_workers() {
  ! some "$ours" || on_workers "[ ! -f $WORKER ] || bash $WORKER kill"
}

# Get training going, unless it is already, or set `outcome`.
begin() {
  local try
  look || return 0
  if ((attempt == 1)) && some "$ours"; then
    say "$SLICE is training this run already."
    return
  fi
  for ((try = 0; try < PATIENCE; try++)); do
    ! others_run || refuse "$SLICE is training with other arguments. End that with stop.sh, or choose another --slice."
    if clear_workers && step setup && launch; then return; fi
    pause
    look || return 0
    if all "$ours"; then return; fi # only the answer was lost
    if some ': broken'; then outcome=broken && return; fi
  done
  outcome=unstarted
}

# Poll until `outcome` is known.
watch() {
  local troubled=0
  while [[ -z $outcome ]]; do
    pause
    look || return 0
    if all ': exit 0'; then
      outcome=finished
    elif all ": exit 0|$ours"; then
      troubled=0
    elif some ': stopped' || others_run; then
      outcome=stopped
    elif ((++troubled >= PATIENCE)); then
      if some ': (exit 143|lost|idle|bare)'; then outcome=interrupted; else outcome=failed; fi
    fi
  done
}

remove() {
  local try
  for ((try = 0; try < PATIENCE; try++)); do
    if step delete --expected; then return; fi
    pause
  done
  [[ $(slice_state) == absent ]] || fail "$SLICE could not be deleted, and may still be billed. Run delete.sh."
  say "warning: $SLICE was not listed, so it was not deleted. Check that it has gone, or it is still billed."
}

conclude() {
  if [[ $KEEP ]]; then say "The slice is kept. It is billed until delete.sh removes it."; else remove; fi
  say "$2"
  exit "$1"
}

trap 'say "$SLICE is left as it is, and is billed until delete.sh removes it." && exit 130' INT
STATE=$(slice_state) || fail "gcloud could not list the slices in $ZONE. If $SLICE exists, it is still billed."
borrowed='' # whether the slice was there before us, and may be meant for other work
case $STATE in
  dead) outcome=preempted ;;
  ready | waiting) borrowed=yes ;;
esac
for ((attempt = 1; attempt <= ATTEMPTS; attempt++)); do
  if [[ $outcome == preempted ]]; then
    remove
    borrowed='' workers=0
  fi
  say "Attempt $attempt of $ATTEMPTS."
  outcome=''
  obtain
  [[ $outcome ]] || begin
  watch
  case $outcome in
    finished)
      step logs --once || true
      conclude 0 "The run has finished: $OUT"
      ;;
    failed)
      say "$STATES"
      # The workers hold the only record of the cause.
      step logs --once || { pause && step logs --once; } || KEEP=yes
      status=1
      ! some ': exit 2' || status=2
      conclude "$status" 'error: training failed, and not through preemption. The end of its log has the cause.'
      ;;
    broken)
      [[ -z $borrowed ]] || KEEP=yes
      conclude 1 'error: training could not be started, since the installation failed.'
      ;;
    unstarted) KEEP=yes conclude 1 'error: training could not be started, for the reason above.' ;;
    refused) fail 'training could not be started, for the reason above. No slice is listed.' ;;
    deleted) fail "$SLICE is not listed and does not answer, so it is taken as deleted. The same command resumes." ;;
    stopped) fail "the run was stopped by hand. $SLICE is kept, and is billed until delete.sh removes it." ;;
  esac
  say "The run was $outcome."
done
conclude 1 "error: the run is unfinished after $ATTEMPTS attempts. The same command resumes it."
