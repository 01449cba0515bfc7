"""Recording stand-ins for gcloud, hf and the workers' python. A script: `stand_ins.py WORLD PROGRAM ARGUMENTS`.

The cloud is the folder WORLD: `resources/KIND` holds a resource's name, and `homes/HOST` is a worker's home.
"""

import json
import os
import shutil
import signal
import sys
import time
from itertools import pairwise

WORLD, PROGRAM, *ARGUMENTS = sys.argv[1:]
HOSTS = ("pod-a", "pod-b")
TOKENS = ("HF_TOKEN", "WANDB_API_KEY")


def path(*parts):
    return os.path.join(WORLD, *parts)


def read(name):
    if not os.path.isfile(name):
        return ""
    with open(name) as file:
        return file.read()


def write(name, text, mode="w"):
    with open(name, mode) as file:
        file.write(text)


def record(log, entry):
    write(path(log + ".jsonl"), json.dumps(entry) + "\n", "a")


def take(name):
    """Use up the first word of a list that the test has left, if any."""
    first, _, rest = read(path(name)).partition(" ")
    if first:
        write(path(name), rest)
    return first


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)


def on_host(host, *command, **more):
    """Like ssh, start in the home folder and pass on none of the caller's environment."""
    os.makedirs(home := path("homes", host), exist_ok=True)
    os.chdir(home)
    return os.spawnve(os.P_WAIT, path("bin", command[0]), command, {"HOME": home, "PATH": path("bin")} | more)


def option(name):
    return next((word.partition("=")[2] for word in ARGUMENTS if word.startswith(f"--{name}=")), None)


def gcloud():
    words = [word for word in ARGUMENTS if not word.startswith("--")][1:]
    verbs = ("create", "delete", "list", "list-instances", "ssh", "scp")
    at = next(index for index, word in enumerate(words) if word in verbs)
    kind, verb, names = "-".join(words[:at]), words[at], words[at + 1 :]
    resource, preempted = path("resources", kind), os.path.exists(path("preempted"))
    is_slice = kind in ("tpus-queued-resources", "instance-groups-managed")
    fault = take(f"{verb}-faults") or read(path(f"{verb}-outage"))  # the second lasts until the test ends it
    if fault == "partial":  # a zone that cannot be reached is only a warning, unless gcloud is told otherwise
        fault = "fail" if os.environ.get("CLOUDSDK_COMPUTE_ALLOW_PARTIAL_ERROR") == "false" else "empty"
    if fault == "fail":
        sys.exit(f"ERROR: {verb} failed")
    if fault == "empty":
        return 0
    if verb == "create":
        write(resource, names[-1], "x")
    elif verb == "delete":
        assert read(resource) == names[0]
        on_host(HOSTS[0], "rm", "-rf", resource, *([path("homes"), path("preempted")] if is_slice else []))
    elif verb == "list":
        print("pod-2\tACTIVE")  # someone else's
        if read(resource) and kind == "tpus-queued-resources":
            print(read(resource), take("states") or ("SUSPENDED" if preempted else "ACTIVE"), sep="\t")
        elif read(resource):
            print(read(resource), len(HOSTS), sep="\t")
    elif verb == "list-instances":
        print(f"{HOSTS[0]}\tRUNNING\n{HOSTS[1]}\t{take('states') or ('TERMINATED' if preempted else 'RUNNING')}")
    elif preempted:
        return 255
    else:
        hosts = [names[-1].rstrip(":")] if not kind else HOSTS if option("worker") == "all" else HOSTS[:1]
        command = ("bash", "-c", option("command")) if verb == "ssh" else ("cp", *names[:-1], ".")
        status = max([on_host(host, *command) for host in (hosts[:1] if fault == "first" else hosts)])
        return 255 if fault == "dropped" else status
    return 0


def hf():
    """Run the job's command at once, with its secrets. In the job, keep what it sends to a bucket."""
    if ARGUMENTS[0] == "buckets":
        if take("bucket-faults") == "fail":
            sys.exit("Error: the Hub cannot be reached")
        if ARGUMENTS[1] == "sync":
            shutil.copytree(ARGUMENTS[2], path("bucket"))
        return 0
    image = ARGUMENTS.index("python:3.12")
    options = list(pairwise(ARGUMENTS[:image]))
    for volume in (value for flag, value in options if flag == "--volume"):
        source, _, mount = volume.rpartition(":")
        on_host("job", "cp", "-R", source, path("homes", "job") + mount)
    secrets = {value: os.environ.get(value, "from the login") for flag, value in options if flag == "--secrets"}
    return on_host("job", *ARGUMENTS[image + 1 :], JAXRL_POLL_SECONDS="0", **secrets)


def python():
    """End as the test has planned for this host: with a status, `preempted`, or `waiting` for a signal.

    With `saves-` before that, it first writes a checkpoint.
    """
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    host = os.path.basename(os.environ["HOME"])
    ending = take(f"{host}-endings") or "0"
    if ending.startswith("saves-"):
        ending = ending.removeprefix("saves-")
        os.makedirs(checkpoint := os.path.join(option("out") or "runs/recipe", "checkpoints", "10"))
        write(os.path.join(checkpoint, "weights"), "trained")
    files = {word: read(word) for word in (each.split("=")[-1] for each in ARGUMENTS) if os.path.isfile(word)}
    tokens = {name: os.environ[name] for name in TOKENS if name in os.environ}
    print("step 1", flush=True)
    record("runs", {"host": host, "arguments": ARGUMENTS, "files": files, "tokens": tokens, "pid": os.getpid()})
    if ending == "preempted":
        wait_for(lambda: read(path("runs.jsonl")).count("\n") % len(HOSTS) == 0)
        # The listing lags behind the workers.
        write(path("states"), "ACTIVE" if read(path("resources", "tpus-queued-resources")) else "RUNNING")
        write(path("preempted"), "")
        return 143
    if ending == "waiting":
        wait_for(lambda: os.path.exists(path("finish")))
        print("last step")
        return 0
    return int(ending)


record(PROGRAM, ARGUMENTS)
sys.exit({"gcloud": gcloud, "hf": hf, "python": python}.get(PROGRAM, lambda: 0)())
