#!/usr/bin/env bash
# usage: create.sh --type TYPE [OPTIONS]
#
# Ask for a TPU slice and wait until it is ready. If it has been asked for already, only wait.
#
#   --type TYPE         queued: v4-32, v5e-16, v5p-8, v6e-64 or the like; group: a machine type, as ct6e-standard-4t
#   --topology AxB      group: the chips of a slice of several hosts, as 4x4 or 2x2x4 (default: one host)
#   --spot              cheaper, and may be taken away at any time
#   --runtime NAME      the runtime version, or a group's image family (default: from the type)
#   --service-account EMAIL
#                       whom the workers act as (default: the project's Compute Engine account)
#   --keep-asking       if gcloud cannot list the slices at the start, wait until it can

# shellcheck source=tpu_scripts/cloud.sh
source "$(dirname "$0")/cloud.sh"

TYPE='' TOPOLOGY='' SPOT='' RUNTIME='' SERVICE_ACCOUNT='' KEEP_ASKING='' HOSTS=1
parse_slice '--type --topology --runtime --service-account' '--spot --keep-asking' "$@"

if [[ $API == queued ]]; then
  check --type "$TYPE" 'v[0-9][a-z]*-[0-9]+' 'an accelerator type such as v5e-16 (machine types need --api group)'
  [[ -z $TOPOLOGY ]] || refuse '--topology is for --api group. The type of a queued resource gives its size.'
  TYPE=${TYPE/#v5e-/v5litepod-}
else
  check --type "$TYPE" '[a-z0-9-]+-[1-9]t' 'a TPU machine type such as ct6e-standard-4t'
  if [[ $TOPOLOGY ]]; then
    check --topology "$TOPOLOGY" '[1-9][0-9]*(x[1-9][0-9]*){1,2}' 'a shape such as 4x4'
    chips=$((${TOPOLOGY//x/*})) each=${TYPE: -2:1}
    ((chips % each == 0)) || refuse "--topology $TOPOLOGY is not a whole number of hosts with $each chips."
    HOSTS=$((chips / each))
  fi
fi

[[ $RUNTIME ]] || case $TYPE in
  v4-*) RUNTIME=tpu-ubuntu2204-base ;;
  v5litepod-*) RUNTIME=v2-alpha-tpuv5-lite ;;
  v5p-*) RUNTIME=v2-alpha-tpuv5 ;;
  v6e-*) RUNTIME=v2-alpha-tpuv6e ;;
  ct5* | ct6e-*) RUNTIME=ubuntu-accel-2204-amd64-tpu-v5e-v5p-v6e ;;
  *) refuse "no runtime is known for $TYPE. Give one with --runtime." ;;
esac

request_queued() {
  cloud tpus queued-resources create "$SLICE" --node-id="$SLICE" --zone="$ZONE" --accelerator-type="$TYPE" \
    --runtime-version="$RUNTIME" ${SPOT:+--spot} ${SERVICE_ACCOUNT:+"--service-account=$SERVICE_ACCOUNT"}
}

request_group() {
  local joined=()
  discard_group_settings # a request that failed may have left them
  # The default scopes cannot write to a bucket, and the default disk cannot hold a model.
  cloud instance-templates create "$TEMPLATE" --machine-type="$TYPE" --maintenance-policy=TERMINATE \
    --image-project=ubuntu-os-accelerator-images --image-family="$RUNTIME" --boot-disk-size=200GB \
    --scopes=cloud-platform ${SPOT:+--provisioning-model=SPOT --instance-termination-action=STOP} \
    ${SERVICE_ACCOUNT:+"--service-account=$SERVICE_ACCOUNT"}
  if ((HOSTS > 1)); then
    cloud resource-policies create workload-policy "$POLICY" --type=high-throughput \
      --accelerator-topology="$TOPOLOGY" --region="$REGION"
    joined=(--target-size-policy-mode=bulk --workload-policy="projects/$PROJECT/regions/$REGION/resourcePolicies/$POLICY")
  fi
  cloud instance-groups managed create "$SLICE" --zone="$ZONE" --template="$TEMPLATE" --size="$HOSTS" \
    --default-action-on-vm-failure=do-nothing "${joined[@]}"
}

if [[ $PRINT ]]; then
  "request_$API"
  note 'Until the slice is ready:'
  slice_state
  exit
fi

if ! STATE=$(slice_state); then
  [[ $KEEP_ASKING ]] || fail "gcloud could not list the slices in $ZONE."
  await_state
fi
if [[ $STATE == absent && $API == group ]]; then
  # A request replaces the template, which may belong to a group that one listing has missed.
  template=$(ask "$TEMPLATE" name instance-templates list) || template=unknown
  [[ -z $template ]] || await_state
fi
case $STATE in
  absent) "request_$API" ;;
  dead) refuse "$SLICE was preempted or has failed. Remove it with delete.sh first." ;;
  *) say "$SLICE exists already, and is left as it is." ;;
esac
say "Waiting for $SLICE. Ctrl-C ends the wait, and only delete.sh ends the request."
while :; do
  await_state
  case $STATE in
    ready) break ;;
    dead) fail "$SLICE failed, or was preempted before it was ready." ;;
    absent) fail "$SLICE is not listed any more, so it is taken as deleted." ;;
  esac
  pause
done
say "$SLICE is ready, and is billed until it is deleted."
