#!/usr/bin/env bash
# usage: launch.sh --out gs://BUCKET/RUN [OPTIONS] [-- TRAINING FLAGS]
#
# Start `python -m train` on every worker, and return. The same command resumes the run.
# Files that the training flags name are sent along, as are HF_TOKEN and WANDB_API_KEY if they are set.
#
#   --out PATH          the run folder: in a bucket, or an absolute path that all workers share

# shellcheck source=tpu_scripts/cloud.sh
source "$(dirname "$0")/cloud.sh"

OUT=''
parse_slice --out -- "$@"
check --out "$OUT" 'gs://[^/]+/.+|/.+' 'gs://BUCKET/RUN, or an absolute path that all workers share'
reserve --out --platform --cluster
label=$(fingerprint "$OUT" "${TRAINING[@]}")

umask 077
stage
run mkdir -p "$STAGE/launch/tokens"
gather "$STAGE/launch" ../launch
for token in HF_TOKEN WANDB_API_KEY; do
  printenv "$token" >/dev/null || continue
  note "The value of $token is written to STAGE/launch/tokens/$token."
  [[ $PRINT ]] || printenv "$token" >"$STAGE/launch/tokens/$token"
done
COPYFILE_DISABLE=1 run tar -czf "$STAGE/jaxrl-launch.tgz" -C "$STAGE" launch

check_free
[[ $STATES != *': bare'* && $STATES != *': broken'* ]] || refuse "$SLICE is not set up. Run setup.sh first."
send "$STAGE/jaxrl-launch.tgz" || fail 'the files did not reach every worker.'
tell_workers start "$label" --platform tpu --cluster tpu --out "$OUT" "${TRAINING[@]}" ||
  fail 'not every worker started. End the others with stop.sh.'
