#!/usr/bin/env bash
# usage: supervise.sh --type TYPE --out gs://BUCKET/RUN [OPTIONS] [-- TRAINING FLAGS]
#
# Create, set up and launch, and do so again after each preemption. Delete the slice when the run has finished or failed.
# Ctrl-C leaves the slice training, and the same command takes it up again.
#
#   --type, --topology, --spot, --runtime, --service-account
#                       as for create.sh
#   --out gs://PATH     the run folder, which must outlive the slice
#   --attempts N        the most times to start, the first included (default: 10)
#   --keep              do not delete the slice at the end

# shellcheck source=tpu_scripts/cloud.sh
source "$(dirname "$0")/cloud.sh"

# Workers fail a little before their slice is listed as preempted, so trouble must last this many polls to count.
PATIENCE=5

TYPE='' TOPOLOGY='' SPOT='' RUNTIME='' SERVICE_ACCOUNT='' OUT='' ATTEMPTS=10 KEEP=''
parse_slice '--type --topology --runtime --service-account --out --attempts' '--spot --keep --' "$@"
check --out "$OUT" 'gs://[^/]+/.+' 'gs://BUCKET/RUN, which outlives the slice'
check --attempts "$ATTEMPTS" '[1-9][0-9]*' 'a whole number from 1'
reserve --out --platform --cluster
ours=": running $(fingerprint "$OUT" "${TRAINING[@]}")"

step() {
  "$BASH" "$SCRIPTS/$1.sh" --slice "$SLICE" --zone "$ZONE" --project "$PROJECT" --api "$API" ${PRINT:+--print} "${@:2}"
}
create() {
  step create --type="$TYPE" --topology="$TOPOLOGY" --runtime="$RUNTIME" --service-account="$SERVICE_ACCOUNT" \
    ${SPOT:+--spot}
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

# Whether the slice goes away while we wait.
vanishes() {
  local poll state
  for ((poll = 0; poll < PATIENCE; poll++)); do
    if state=$(slice_state) && [[ $state != ready ]]; then return 0; fi
    pause
  done
  return 1
}

# Set STATES. A new slice takes a while to answer.
reach() {
  local poll
  for ((poll = 0; poll < PATIENCE; poll++)); do
    if STATES=$(worker_states); then return 0; fi
    pause
  done
  return 1
}

# Get training going, unless it is already. Sets `outcome` if that fails.
begin() {
  local state
  if ! create; then
    # With no slice left behind, the request itself was turned down, and would be again.
    if state=$(slice_state) && [[ $state == dead ]]; then outcome=preempted; else outcome=unstarted; fi
  elif ! reach; then
    if vanishes; then outcome=preempted; else outcome=unstarted; fi
  elif grep -q "$ours\$" <<<"$STATES"; then
    say "$SLICE is training this run already."
  elif [[ $STATES == *': running'* ]]; then
    refuse "$SLICE is training with other arguments. End that with stop.sh, or choose another --slice."
  elif ! { step setup && launch; }; then
    if vanishes; then outcome=preempted; else outcome=unstarted; fi
  fi
}

# Poll until `outcome` is known.
watch() {
  local state troubled=0
  while [[ -z $outcome ]]; do
    pause
    state=$(slice_state) || continue # our own connection may be down, which is no reason to delete anything
    [[ $state == ready ]] || { outcome=preempted && return; }
    STATES=$(worker_states 2>/dev/null) || STATES="$STATES"$'\n''a worker: silent'
    if ! grep -qv ': exit 0$' <<<"$STATES"; then
      outcome=finished
    elif ! grep -qv -e ': exit 0$' -e "$ours\$" <<<"$STATES"; then
      troubled=0
    elif [[ $STATES == *': stopped'* ]] || grep ': running' <<<"$STATES" | grep -v "$ours\$" >/dev/null; then
      outcome=stopped
    elif ((++troubled >= PATIENCE)); then
      case $STATES in
        *': silent'* | *': bare'*) outcome=preempted ;;
        *': exit 143'* | *': lost'*) outcome=interrupted ;;
        *) outcome=failed ;;
      esac
    fi
  done
}

conclude() {
  if [[ $KEEP ]]; then
    say "The slice is kept. It is billed until delete.sh removes it."
  else
    step delete || fail "$SLICE could not be deleted, and may still be billed. Run delete.sh."
  fi
  say "$2"
  exit "$1"
}

found=$(slice_state) || fail "gcloud could not list the slices in $ZONE."
outcome=''
[[ $found != dead ]] || outcome=preempted
for ((attempt = 1; attempt <= ATTEMPTS; attempt++)); do
  # A worker that still runs after the others have gone holds its chips, so that slice is replaced too.
  if [[ $outcome == preempted || $STATES == *': running'* ]]; then
    step delete || fail "$SLICE could not be deleted, and may still be billed. Run delete.sh."
  fi
  say "Attempt $attempt of $ATTEMPTS."
  outcome='' STATES=''
  begin
  watch
  case $outcome in
    finished)
      step logs --once || true
      conclude 0 "The run has finished: $OUT"
      ;;
    failed)
      step logs --once || true
      say "$STATES"
      status=1
      ! grep -q ': exit 2$' <<<"$STATES" || status=2
      conclude "$status" 'error: training failed, and not through preemption. The end of its log is above.'
      ;;
    unstarted)
      [[ $attempt != 1 || $found != ready ]] || KEEP=yes # it was there before us, and may be at other work
      conclude 1 'error: training could not be started, for the reason above.'
      ;;
    stopped) fail "the run was stopped by hand. $SLICE is kept, and is billed until delete.sh removes it." ;;
  esac
  say "The run was $outcome."
done
conclude 1 "error: the run is unfinished after $ATTEMPTS attempts. The same command resumes it."
