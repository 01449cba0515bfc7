#!/usr/bin/env bash
# usage: hf_job.sh --repo URL --hub-model-id OWNER/NAME --timeout TIME [OPTIONS] [-- TRAINING FLAGS]
#
# Train on a GPU of Hugging Face Jobs. The job's disk ends with it, so each best checkpoint is uploaded.
# The job gets your Hugging Face token as a secret, and WANDB_API_KEY if it is set.
#
#   --repo URL          this project's git repository, over https and without a password
#   --ref NAME          a branch, tag or commit (default: the repository's own)
#   --hub-model-id OWNER/NAME
#                       where to upload; a new repository is private
#   --timeout TIME      when the job is ended, as 90m, 3h or 1d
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
need hf

# hf reads a secret that is only named from the environment, or from its own login.
options=(--flavor "$FLAVOR" --timeout "$TIMEOUT" --secrets HF_TOKEN ${DETACH:+--detach})
if printenv WANDB_API_KEY >/dev/null; then options+=(--secrets WANDB_API_KEY); fi

stage
given=$(quoted "${TRAINING[@]}")
gather "$STAGE/inputs" /inputs
[[ $(quoted "${TRAINING[@]}") == "$given" ]] || options+=(--volume "$STAGE/inputs:/inputs")

job="$(quoted git clone -- "$REPO" jaxrl-games) && cd jaxrl-games && $(quoted git checkout "$REF") &&"
job="$job pip install --quiet -c constraints.txt -e \".[gpu]\" && exec python -u -m train \"\$@\""
run hf jobs run "${options[@]}" python:3.12 bash -c "$job" job \
  --platform gpu --hub-model-id "$HUB_MODEL_ID" "${TRAINING[@]}"
