"""Run part of a test in a new interpreter, for what changes or ends a whole process."""

import inspect
import os
import subprocess
import sys
import textwrap

# Far more than any of these needs: it turns a hang into a failure.
PATIENCE = 900


def start(function, *arguments, **environment):
    """Run a function's source alone, with `braze` and `np` imported and PyTorch not."""
    source = textwrap.dedent(inspect.getsource(function))
    script = f"import numpy as np\nimport braze\n{source}\n{function.__name__}(*{arguments!r})"
    return subprocess.Popen(
        [sys.executable, "-X", "faulthandler", "-c", script],
        env=os.environ | {name: str(value) for name, value in environment.items()},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def output_of(process):
    try:
        output, errors = process.communicate(timeout=PATIENCE)
    finally:
        process.kill()
    assert (process.returncode, errors) == (0, ""), errors
    return output


def run(function, *arguments, **environment):
    return output_of(start(function, *arguments, **environment))
