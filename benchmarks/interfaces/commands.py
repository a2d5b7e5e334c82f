"""Subprocess calls for the command-line jobs."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path


def _make_command(*arguments):
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    return partial(subprocess.run, arguments, check=True, capture_output=True, env=environment)


def make_cli_command(*arguments):
    return _make_command(Path(sys.executable).with_name("bayeslsq"), *arguments)


def make_script_command(script, *arguments):
    return _make_command(sys.executable, "-c", script, *arguments)
