#!/usr/bin/env bash
# usage: logs.sh [OPTIONS]
#
# Show every worker's log, and follow it until training ends. Ctrl-C leaves training running.
#
#   --last N            earlier lines to show (default: 50)
#   --once              do not follow
#   --status            show each worker's state instead

# shellcheck source=tpu_scripts/cloud.sh
source "$(dirname "$0")/cloud.sh"

LAST=50 ONCE='' STATUS=''
parse_slice --last '--once --status' "$@"
check --last "$LAST" '[0-9]+' 'a whole number'

if [[ $STATUS ]]; then
  worker_states || fail "not every worker of $SLICE answers."
else
  tell_workers logs "$LAST" ${ONCE:+once} || fail "not every worker of $SLICE showed its log."
fi
