"""Running the commands as a user does."""

import os
import subprocess
import sys


def run(module, *args, cwd=None, env=None):
    command = [sys.executable, "-m", module, *map(str, args)]
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd, env=os.environ | (env or {}), check=False)


def succeed(module, *args, **options):
    result = run(module, *args, **options)
    assert result.returncode == 0, result.stderr
    return result


def refuse(module, *args, naming, **options):
    result = run(module, *args, **options)
    assert result.returncode == 2, result.stderr
    assert not result.stdout and 1 <= len(result.stderr.splitlines()) <= 2, result.stderr
    assert all(word in result.stderr for word in naming), result.stderr
