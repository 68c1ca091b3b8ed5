"""The process of the examples, which call `braze.install()` and so must not have loaded PyTorch."""

import contextlib
import importlib
import io
import os
import sys
from pathlib import Path

EXAMPLES = Path(__file__).parent.parent / "examples"


def start():
    os.environ["HF_HUB_OFFLINE"] = "1"
    sys.path.insert(0, str(EXAMPLES))


def run_main(folder, name, *arguments):
    """Give what the example printed, on each of its two streams."""
    sys.argv = [f"{name}.py", *map(str, arguments)]
    output, errors = io.StringIO(), io.StringIO()
    with contextlib.chdir(folder), contextlib.redirect_stdout(output), contextlib.redirect_stderr(errors):
        importlib.import_module(name).main()
    return output.getvalue(), errors.getvalue()
