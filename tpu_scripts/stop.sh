#!/usr/bin/env bash
# usage: stop.sh [OPTIONS]
#
# Ask training to save and exit on every worker, and wait for it. The slice stays, and is still billed.
#

# shellcheck source=tpu_scripts/cloud.sh
source "$(dirname "$0")/cloud.sh"

parse_slice '' '' "$@"
tell_workers stop || fail "not every worker of $SLICE has stopped."
