"""Runs a script in an interpreter of its own, for what is decided once for each process."""

import os
import subprocess
import sys
import textwrap


def run_script(source, **environment):
    """The script's output. It must end by itself, with status zero."""
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(source)],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()
