#!/usr/bin/env bash
# usage: delete.sh [OPTIONS]
#
# Delete the slice, or withdraw the request for it, without asking. The workers' logs go with it; a run in a bucket stays.
#
#   --expected          fail if the slice is not listed

# shellcheck source=tpu_scripts/cloud.sh
source "$(dirname "$0")/cloud.sh"

EXPECTED=''
parse_slice '' --expected "$@"

if [[ $API == queued ]]; then
  # A queued resource cannot be deleted while it moves from one state to another.
  while :; do
    row=$(ask_queue)
    [[ $row =~ (CREATING|PROVISIONING|SUSPENDING|DELETING)$ ]] || break
    say "Waiting, as $SLICE is ${BASH_REMATCH[1]}."
    pause
  done
  note 'If this lists it:' "$row"
  [[ -z $row ]] || cloud tpus queued-resources delete "$SLICE" --zone="$ZONE" --force
else
  row=$(ask_group)
  note 'If this lists it:' "$row"
  [[ -z $row ]] || cloud instance-groups managed delete "$SLICE" --zone="$ZONE"
  discard_group_settings
fi

if [[ -z $row ]]; then
  say "There is no slice $SLICE in $ZONE under --api $API."
  [[ -z $EXPECTED ]] || exit 1
elif [[ -z $PRINT ]]; then
  say "$SLICE is deleted."
fi
