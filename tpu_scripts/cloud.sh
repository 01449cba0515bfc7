# shellcheck shell=bash
# What the scripts share: options, quoting, shipping files, and the two APIs that make a slice. Sourced, not run.
# It keeps to bash 3.2, which macOS has, and where `set -u` would trip over empty arrays.
set -eo pipefail

SCRIPTS=$(CDPATH='' cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
WORKER=jaxrl-worker.sh # worker.sh, as it is called in a worker's home folder
PRINT='' STAGE='' TRAINING=()
SLICE=$JAXRL_SLICE ZONE=$JAXRL_ZONE PROJECT=$JAXRL_PROJECT API=${JAXRL_API:-queued}

# Workers fail a little before their slice is listed as preempted, and a listing may miss a slice that is there.
# So either must last this many polls to count.
PATIENCE=5
# Otherwise a listing that could not reach a zone succeeds, with that zone's resources left out.
export CLOUDSDK_COMPUTE_ALLOW_PARTIAL_ERROR=false
# Otherwise a connection that has died may be waited on for hours, in silence.
SSH_FLAGS=(--ssh-flag=-oConnectTimeout=30 --ssh-flag=-oServerAliveInterval=30)

say() { printf '%s\n' "$*" >&2; }
refuse() { say "error: ${*//$'\n'/ }" && exit 2; }
fail() { say "error: $*" && exit 1; }
note() { [[ -z $PRINT ]] || printf '# %s\n' "$*"; }

# The words as one line, from which any POSIX shell reads the same words back.
quoted() {
  local word line='' mark="'" escaped="'\"'\"'"
  for word; do
    case $word in
      '' | *[!A-Za-z0-9_./:=@,+%-]*) word=$mark${word//$mark/$escaped}$mark ;;
    esac
    line="$line${line:+ }$word"
  done
  printf '%s\n' "$line"
}

run() { if [[ $PRINT ]]; then quoted "$@"; else "$@"; fi; }
cloud() { run gcloud --project="$PROJECT" --quiet compute "$@"; }
pause() { sleep "${JAXRL_POLL_SECONDS:-60}"; }
need() { [[ $PRINT ]] || command -v "$1" >/dev/null || refuse "$1 is not installed, or not on PATH."; }

# Options

# parse 'OPTIONS WITH A VALUE' 'SWITCHES' ARGUMENTS: --hub-model-id sets HUB_MODEL_ID, and so on.
# If `--` is among the switches, what follows it becomes TRAINING.
parse() {
  local valued=" $1 " switches=" --print $2 " flag value
  shift 2
  while (($#)); do
    flag=${1%%=*}
    if [[ $1 == -h || $1 == --help ]]; then
      usage "$valued" && exit 0
    elif [[ $1 == -- && $switches == *' -- '* ]]; then
      TRAINING=("${@:2}")
      return
    elif [[ $1 != *' '* && $switches == *" $1 "* ]]; then
      value=yes
    elif [[ $flag == *' '* || $valued != *" $flag "* ]]; then
      refuse "unknown argument $(quoted "$1"). See ${0##*/} --help."
    elif [[ $1 == *=* ]]; then
      value=${1#*=}
    else
      [[ $# -gt 1 && $2 != --* ]] || refuse "$flag needs a value."
      value=$2
      shift
    fi
    printf -v "$(tr a-z- A-Z_ <<<"${flag#--}")" %s "$value"
    shift
  done
}

# The comment at the top of the script is its help.
usage() {
  sed -n '1d; /^#/!q; s/^# \{0,1\}//p' "$0"
  [[ $1 != *' --slice '* ]] || cat <<'END'
  --slice NAME        the slice's name (default: $JAXRL_SLICE)
  --zone ZONE         (default: $JAXRL_ZONE)
  --project ID        (default: $JAXRL_PROJECT)
  --api queued|group  a queued resource, or a Compute Engine instance group (default: $JAXRL_API, else queued)
END
  echo '  --print             print the commands and run nothing'
}

# check FLAG VALUE PATTERN WHAT
check() {
  [[ $2 ]] || refuse "$1 is required: $4."
  [[ $2 =~ ^($3)$ ]] || refuse "$1 must be $4, not $(quoted "$2")."
}

parse_slice() {
  parse "--slice --zone --project --api $1" "${@:2}"
  check --slice "$SLICE" '[a-z]([a-z0-9-]{0,38}[a-z0-9])?' 'a name of up to 40 small letters, digits and hyphens'
  check --zone "$ZONE" '[a-z]+-[a-z]+[0-9]+-[a-z0-9]+' 'a zone such as us-east5-b'
  check --project "$PROJECT" '[a-z][a-z0-9.:-]+' "a Google Cloud project's id"
  check --api "$API" 'queued|group' 'queued or group'
  REGION=${ZONE%-*} TEMPLATE=$SLICE-jaxrl-template POLICY=$SLICE-jaxrl-policy
  need gcloud
}

# Training arguments, and the files that they name

# A private folder for what is about to be sent.
stage() {
  STAGE=STAGE
  note 'STAGE stands for a private temporary folder.'
  [[ -z $PRINT ]] || return 0
  STAGE=$(mktemp -d "${TMPDIR:-/tmp}/jaxrl.XXXXXX")
  trap 'rm -rf "$STAGE"' EXIT
}

# reserve FLAG...: refuse training flags that the script gives itself.
reserve() {
  local word flag
  for word in "${TRAINING[@]}"; do
    for flag; do
      [[ ${word%%=*} != "$flag" ]] || refuse "${0##*/} sets $flag itself: leave it out after --. See ${0##*/} --help."
    done
  done
}

# Refuse the flags with which training would end well, on paid hardware, with nothing saved.
check_trains() {
  local word
  for word in "${TRAINING[@]}"; do
    case $word in
      -h | --help | --dry-run) refuse "$word trains nothing. Give it to python -m train on this machine." ;;
    esac
  done
}

# Whether a training flag's value is a file to send. Refuses one that is missing, and folders.
names_file() {
  local entry entries
  case $1=$2 in
    --system-prompt=default) return 1 ;;
    --recipe=*.[tT][oO][mM][lL] | --system-prompt=*) [[ -f $2 ]] || refuse "$1 names $(quoted "$2"), which is not a file." ;;
    --data=* | --model=* | --accelerator-model=* | --opponents=* | --lineup=*)
      IFS=,= read -r -a entries <<<"$2"
      for entry in "$2" "${entries[@]}"; do
        [[ ! -d ${entry%@*} ]] || refuse "$1 names the local folder $(quoted "$entry"), and only files are sent."
      done
      [[ -f $2 ]]
      ;;
    *) return 1 ;;
  esac
}

# gather FOLDER REMOTE: copy the files that TRAINING names into FOLDER, and make TRAINING name them under REMOTE.
# Their new paths are the same on every launch, or the run would see another recipe and refuse to resume.
gather() {
  local i flag='' value prefix suffix
  for ((i = 0; i < ${#TRAINING[@]}; i++)); do
    value=${TRAINING[i]} prefix='' suffix=''
    case $value in
      --*=*) flag=${value%%=*} prefix=${value%%=*}= value=${value#*=} ;;
      --*) flag=$value && continue ;;
    esac
    if [[ $flag =~ ^--(game|rewards)$ && $value =~ ^(.+\.py)(:[[:alnum:]_]+(=.*)?)$ ]]; then
      value=${BASH_REMATCH[1]} suffix=${BASH_REMATCH[2]}
      [[ -f $value ]] || refuse "$flag names $(quoted "$value"), which is not a file."
    else
      names_file "$flag" "$value" || continue
    fi
    run mkdir -p "$1/${flag#--}"
    run cp -- "$value" "$1/${flag#--}/"
    [[ $flag != --recipe ]] || gather_code "$value" "$1/recipe"
    TRAINING[i]=$prefix$2/${flag#--}/${value##*/}$suffix
  done
}

# gather_code RECIPE FOLDER: copy the files that the recipe names as "FILE.py:NAME", to where it will look for them.
gather_code() {
  local file
  while IFS= read -r file; do
    [[ $file != /* && $file != '~'* && /$file != */../* && -f $(dirname -- "$1")/$file ]] ||
      refuse "$(quoted "$1") names $(quoted "$file"). To be sent, it must be in or under the recipe's folder."
    run mkdir -p "$2/$(dirname -- "$file")"
    run cp -- "$(dirname -- "$1")/$file" "$2/$file"
  done < <(grep -v '^[[:space:]]*#' <"$1" |
    grep -oE "[\"'][^\"']+\.py:[[:alnum:]_]+[\"']" | sed -E 's/^.//; s/:[^:]*$//')
}

# Tells one run from another, in a worker's status.
fingerprint() { quoted "$@" | cksum | cut -d ' ' -f 1; }

# The slice

# ask NAME FIELDS LIST-COMMAND...: the row of NAME in a listing. Unlike `describe`, it tells absence from an error.
ask() {
  local rows
  rows=$(cloud "${@:3}" --format="value($2)") || return
  if [[ $PRINT ]]; then printf '%s\n' "$rows"; else awk -v name="$1" '$1 == name' <<<"$rows"; fi
}

ask_queue() { ask "$SLICE" 'name.basename(),state.state' tpus queued-resources list --zone="$ZONE"; }
ask_group() { ask "$SLICE" name,targetSize instance-groups managed list --zones="$ZONE"; }

instances() {
  cloud instance-groups managed list-instances "$SLICE" --zone="$ZONE" --format='value(instance.basename(),instanceStatus)'
}

# One of absent, waiting, ready and dead. It fails if gcloud does. With --print, it shows the questions.
slice_state() {
  local row rows
  if [[ $PRINT ]]; then
    if [[ $API == queued ]]; then ask_queue; else ask_group && instances; fi
  elif [[ $API == queued ]]; then
    row=$(ask_queue) || return
    case $row in
      '') echo absent ;;
      *ACTIVE) echo ready ;;
      *SUSPENDING | *SUSPENDED | *FAILED | *DELETING) echo dead ;;
      *) echo waiting ;;
    esac
  else
    row=$(ask_group) || return
    [[ $row ]] || { echo absent && return; }
    rows=$(instances) || return
    awk -v size="${row##*[[:space:]]}" '
      $2 == "RUNNING" { running++ }
      $2 ~ /^(STOP|SUSPEND|TERMINATED)/ { dead = 1 }
      END { print((dead || size == "0") ? "dead" : (running && running == size) ? "ready" : "waiting") }' <<<"$rows"
  fi
}

# remind POLLS TROUBLE CURE: now and then while trouble lasts, say what it costs.
remind() {
  (($1 % PATIENCE == 0)) || return 0
  say "warning: $2 Nothing is deleted for that, so $SLICE is still billed. $3"
}

# Set STATE to what the API reports of the slice, asking for as long as that takes.
await_state() {
  local failures=0 absences=0
  while :; do
    if ! STATE=$(slice_state); then
      absences=0
      remind $((++failures)) "gcloud cannot list the slices in $ZONE." 'Check your connection and gcloud auth login.'
    elif [[ $STATE != absent ]] || ((++absences >= PATIENCE)); then
      return 0
    fi
    pause
  done
}

# discard NAME KIND [FLAG...]: delete a Compute Engine resource, if it is there.
discard() {
  local row
  row=$(ask "$1" name "$2" list)
  note 'If this lists it:' "$row"
  [[ -z $row ]] || cloud "$2" delete "$1" "${@:3}"
}

discard_group_settings() {
  discard "$TEMPLATE" instance-templates
  discard "$POLICY" resource-policies --region="$REGION"
}

# The workers

instance_names() {
  if [[ $PRINT ]]; then echo INSTANCE; else instances | awk 'NF { print $1; n++ } END { exit !n }'; fi
}

# Run a line of shell on all workers at once.
on_workers() {
  if [[ $API == queued ]]; then
    cloud tpus tpu-vm ssh "$SLICE" --zone="$ZONE" --worker=all "${SSH_FLAGS[@]}" --command="$1" </dev/null
  elif [[ $PRINT ]]; then
    cloud ssh --zone="$ZONE" "${SSH_FLAGS[@]}" --command="$1" INSTANCE
  else
    # Unlike background jobs, the children of xargs hear Ctrl-C.
    local names
    names=$(instance_names) || return
    xargs -n 1 -P 64 gcloud --project="$PROJECT" --quiet compute ssh --zone="$ZONE" "${SSH_FLAGS[@]}" \
      --command="$1" <<<"$names"
  fi
}

tell_workers() { on_workers "$(quoted bash "$WORKER" "$@")"; }

# Copy files to every worker's home folder.
send() {
  local name names
  if [[ $API == queued ]]; then
    cloud tpus tpu-vm scp "$@" "$SLICE:" --zone="$ZONE" --worker=all
  else
    names=$(instance_names) || return
    for name in $names; do cloud scp "$@" "$name:" --zone="$ZONE" || return; done
  fi
}

# A line of `HOST: STATE` for each worker, with the states of worker.sh. It fails if any worker does not answer.
worker_states() {
  local line="if [ -f $WORKER ]; then bash $WORKER status; else echo \"state of \$(hostname): bare\"; fi"
  if [[ $PRINT ]]; then on_workers "$line"; else on_workers "$line" | sed -n 's/^state of //p' | grep .; fi
}

# Set STATES, or refuse if the slice is not there or is training.
check_free() {
  local state
  if [[ $PRINT ]]; then slice_state && worker_states && return; fi
  state=$(slice_state) || fail "gcloud could not list the slices in $ZONE."
  [[ $state == ready ]] || refuse "the slice $SLICE is $state in $ZONE. See $SCRIPTS/create.sh --help."
  STATES=$(worker_states) || fail "not every worker of $SLICE answers."
  [[ $STATES != *': running'* ]] || refuse "$SLICE is already training. Follow it with logs.sh, or end it with stop.sh."
}
