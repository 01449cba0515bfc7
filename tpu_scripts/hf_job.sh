#!/usr/bin/env bash
# usage: hf_job.sh --repo URL --hub-model-id OWNER/NAME --timeout TIME [OPTIONS] [-- TRAINING FLAGS]
#
# Train on a GPU of Hugging Face Jobs. The job's disk ends with it, so each best checkpoint is uploaded.
# If training fails or the time runs out, the run is copied to the private bucket OWNER/NAME-jaxrl-runs.
# The job gets your Hugging Face token as a secret, and WANDB_API_KEY if it is set.
#
#   --repo URL          this project's git repository, over https and without a password
#   --ref NAME          a branch, tag or commit (default: the repository's own)
#   --hub-model-id OWNER/NAME
#                       where to upload; a new repository is private
#   --timeout TIME      when the job is ended, as 90m, 3h or 1d; training stops up to 10 minutes before
#   --flavor NAME       hardware from `hf jobs hardware` (default: l40sx1)
#   --detach            return once the job is submitted

# shellcheck source=tpu_scripts/cloud.sh
source "$(dirname "$0")/cloud.sh"

REPO='' REF=HEAD HUB_MODEL_ID='' TIMEOUT='' FLAVOR=l40sx1 DETACH=''
parse '--repo --ref --hub-model-id --timeout --flavor' '--detach --' "$@"
[[ ! $REPO =~ ^[a-z]+://[^/]*@ ]] || refuse "--repo holds a user or a password, which the job's page would show."
check --repo "$REPO" 'https://[^[:space:]]+' "the https address of this project's git repository"
check --ref "$REF" '[^-[:space:]][^[:space:]]*' 'a branch, tag or commit'
check --hub-model-id "$HUB_MODEL_ID" '[A-Za-z0-9._-]+/[A-Za-z0-9._-]+' OWNER/NAME
check --timeout "$TIMEOUT" '[1-9][0-9]*[smhd]' 'a time such as 90m, 3h or 1d'
check --flavor "$FLAVOR" '[a-z0-9-]+' 'hardware such as t4-medium or l40sx1'
[[ $FLAVOR != cpu-* ]] || refuse "--flavor $FLAVOR has no GPU."
reserve --platform --hub-model-id
check_trains
need hf

# hf reads a secret that is only named from the environment, or from its own login.
options=(--flavor "$FLAVOR" --timeout "$TIMEOUT" --secrets HF_TOKEN ${DETACH:+--detach})
if printenv WANDB_API_KEY >/dev/null; then options+=(--secrets WANDB_API_KEY); fi

stage
given=$(quoted "${TRAINING[@]}")
gather "$STAGE/inputs" /inputs
[[ $(quoted "${TRAINING[@]}") == "$given" ]] || options+=(--volume "$STAGE/inputs:/inputs")

case $TIMEOUT in
  *s) unit=1 ;;
  *m) unit=60 ;;
  *h) unit=3600 ;;
  *d) unit=86400 ;;
esac
job=$(sed -E '/^ *(#.*)?$/d' "$SCRIPTS/job.sh") # without its comments
run hf jobs run "${options[@]}" python:3.12 bash -c "$job" job \
  "$REPO" "$REF" $((${TIMEOUT%?} * unit)) "$HUB_MODEL_ID-jaxrl-runs" \
  --platform gpu --hub-model-id "$HUB_MODEL_ID" "${TRAINING[@]}"
