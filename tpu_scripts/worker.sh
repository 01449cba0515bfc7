#!/usr/bin/env bash
# usage: worker.sh [--print] install | start LABEL FLAGS... | status | logs LINES [once] | stop | kill
#
# The part that runs on each worker, where the other scripts call it. It keeps everything in ~/jaxrl.
# With --print it only repeats its arguments.
set -euo pipefail

PYTHON_VERSION=3.12
STOP_SECONDS=600

refuse() { echo "error: $(hostname): $*" >&2 && exit 2; }

# Training inherits this lock, so it is held for exactly as long as training lives, through crashes and reboots.
lock() { exec 9>lock && { flock --wait 1 9 || refuse 'training is running already.'; }; }
running() { ! flock --nonblock --shared 8 8>>lock; }

do_install() {
  lock
  rm -rf installed broken code
  # The mark tells a failed installation from a failed connection. So nothing here may write to that connection.
  exec 3>&2
  trap 'touch broken; tail -n 30 install.log >&3' ERR
  {
    mkdir code
    tar -xzf ../jaxrl-code.tgz -C code
    # The image's own Python is too old for the tested JAX.
    [[ -x bin/uv ]] || curl -fsSL --retry 3 https://astral.sh/uv/install.sh | UV_UNMANAGED_INSTALL=$PWD/bin sh
    [[ -x venv/bin/python ]] || bin/uv venv --quiet --python "$PYTHON_VERSION" venv
    (cd code && ../bin/uv pip install --quiet --python ../venv/bin/python -c constraints.txt -e '.[tpu]')
  } >install.log 2>&1
  trap - ERR
  touch installed
  echo "$(hostname): installed"
}

do_start() {
  lock
  rm -rf launch pid exit_status stopped
  tar -xzf ../jaxrl-launch.tgz
  for token in launch/tokens/*; do
    [[ ! -f $token ]] || export "${token##*/}=$(<"$token")"
  done
  rm -r ../jaxrl-launch.tgz launch/tokens
  echo "$1" >label
  echo "Launched on $(date -u)" >>log
  setsid bash "$SELF" train "${@:2}" </dev/null >>log 2>&1 &
  until [[ -s pid ]] || ! kill -0 $! 2>/dev/null; do sleep 0.02; done
  echo "$(hostname): started"
}

do_train() {
  local status=0
  trap : TERM # a shutdown signals every process, and this one must outlast training to record how it ended
  (echo "$BASHPID" >pid && cd code && PYTHONUNBUFFERED=1 exec ../venv/bin/python -m train "$@") || status=$?
  echo "Exited with status $status"
  echo "$status" >exit_status
}

state() {
  if [[ -f broken ]]; then echo broken
  elif [[ ! -f installed ]]; then echo bare
  elif running; then echo "running $(<label)"
  elif [[ -f stopped ]]; then echo stopped
  elif [[ -s exit_status ]]; then echo "exit $(<exit_status)"
  elif [[ -f pid ]]; then echo lost
  else echo idle
  fi
}

do_status() { echo "state of $(hostname): $(state)"; }

do_logs() {
  local follow=()
  [[ -f log ]] || refuse 'nothing has been launched.'
  if [[ $# == 1 ]] && running; then follow=(--follow --pid "$(<pid)"); fi
  tail -n "$1" "${follow[@]}" log | sed -u "s/^/$(hostname): /"
}

do_stop() {
  if [[ $(state) == running* ]]; then
    touch stopped
    kill -TERM "$(<pid)" || true
    flock --wait "$STOP_SECONDS" --shared 8 8>>lock || refuse 'training has not ended. Stop it again to end it unsaved.'
  fi
  echo "$(hostname): $(state)"
}

# For training whose peers have gone: it waits for them, so it can neither save nor hear SIGTERM.
do_kill() {
  running || return 0
  kill -KILL "$(<pid)" || true
  flock --wait "$STOP_SECONDS" --shared 8 8>>lock || refuse 'training has not ended.'
}

case ${1-} in
  -h | --help) sed -n '1d; /^#/!q; s/^# \{0,1\}//p' "$0" ;;
  --print) printf '%q ' "$0" "${@:2}" && echo ;;
  install | start | train | status | logs | stop | kill)
    SELF=$(realpath "$0")
    mkdir -p ~/jaxrl
    cd ~/jaxrl
    "do_$1" "${@:2}"
    ;;
  *) refuse 'unknown command. See worker.sh --help.' ;;
esac
