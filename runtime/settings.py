"""What the environment configures, and the counters that the runtime keeps."""

from __future__ import annotations

import os
from dataclasses import dataclass

BACKENDS = ("llvm", "reference", "triton-interpreter")


def _choice(variable: str, allowed: tuple[str, ...]) -> str:
    value = os.environ.get(variable) or allowed[0]
    if value not in allowed:
        raise ValueError(f"{variable} is {value!r}; it must be one of {', '.join(allowed)}")
    return value


backend = _choice("BRAZE_BACKEND", BACKENDS)
# The tier that all work takes, or None if fusion is to be earned.
tier = {"earned": None, "calls": "calls", "fused": "fused"}[
    _choice("BRAZE_TIER", ("earned", "calls", "fused"))
]
debug_level = int(_choice("BRAZE_DEBUG", ("0", "1", "2", "3")))
# Which side of each host buffer touches a guard page, or None outside the checking mode.
guarded_side = {"0": None, "1": "end", "start": "start"}[_choice("BRAZE_CHECK_MEMORY", ("0", "1", "start"))]
# Whether the user allows less than full float32 precision: tf32 on a GPU, and Winograd's form on the CPU.
allow_tf32 = False
# PyTorch's cuDNN flags: whether a GPU's convolutions may use tf32, and whether kernels are tuned at once.
tf32_convolutions, tunes_at_once = True, False
# Whether all work runs call by call, and a scatter on a GPU takes colliding writes in order.
deterministic = False


@dataclass(slots=True)
class Counters:
    """Totals since the process began. `kernels_compiled` leaves out those found in the disk cache."""

    plans_built: int = 0
    kernels_compiled: int = 0
    kernels_launched: int = 0
    host_calls: int = 0

    def __getitem__(self, name: str) -> int:
        value: int = getattr(self, name)
        return value


counters = Counters()
