#!/usr/bin/env bash
# usage: setup.sh [OPTIONS]
#
# Send this checkout's tracked files, as they are now, to every worker, and install them there on Python 3.12.
#

# shellcheck source=tpu_scripts/cloud.sh
source "$(dirname "$0")/cloud.sh"

parse_slice '' '' "$@"
need git
cd "$SCRIPTS/.."
[[ $PRINT ]] || git ls-files --error-unmatch pyproject.toml >/dev/null 2>&1 || refuse "$PWD is not a git checkout."
check_free

stage
note 'STAGE/tracked lists the files of git ls-files that exist.'
[[ $PRINT ]] || git ls-files -z | while IFS= read -r -d '' file; do
  [[ ! -e $file ]] || printf './%s\0' "$file"
done >"$STAGE/tracked"
COPYFILE_DISABLE=1 run tar -czf "$STAGE/jaxrl-code.tgz" --null -T "$STAGE/tracked"
run cp tpu_scripts/worker.sh "$STAGE/$WORKER"
send "$STAGE/jaxrl-code.tgz" "$STAGE/$WORKER" || fail 'the checkout did not reach every worker.'
tell_workers install || fail 'not every worker could install the checkout.'
