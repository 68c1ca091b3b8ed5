"""Run a tool's work on PyTorch or on braze. A process has only one `torch`, so each side gets its own."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
SIDES = ("torch", "braze")


def run_on(side, module, *arguments):
    """Start `python -m module --side side arguments`, and give its exit status."""
    command = [sys.executable, "-m", module, "--side", side, *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT).returncode


def enter(side):
    """Settle what `import torch` gives."""
    if side == "braze":
        import braze

        braze.install()
    import torch

    assert ("braze" in torch.__version__) == (side == "braze"), f"torch {torch.__version__} is not {side}"
    if side == "torch" and torch.__version__.endswith("+cpu"):
        # PyPI's torchvision cannot load its extension beside this wheel, and yet expects these two.
        for name in ("nms", "qnms"):
            torch.library.define(
                f"torchvision::{name}", "(Tensor dets, Tensor scores, float limit) -> Tensor"
            )
