"""The processor that code is generated for."""

from __future__ import annotations

import functools
import os
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import llvmlite.binding as llvm

TYPICAL_L2_BYTES = 512 << 10


class NarrowDot(NamedTuple):
    """An instruction that adds `group` products of narrow operands to each 32-bit lane of a sum."""

    name: str
    feature: str
    operand: str  # The dtype's name.
    element: str  # LLVM's name for it.
    group: int
    intrinsic: str


# As in PyTorch, the first treats subnormal numbers as zero.
NARROW_DOTS = (
    NarrowDot("bfloat", "avx512bf16", "bfloat16", "bfloat", 2, "llvm.x86.avx512bf16.dpbf16ps.512"),
)


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str
    vector_bytes: int
    registers: int
    l2_bytes: int
    is_x86: bool
    has_fma: bool
    has_half: bool  # Instructions that convert float16.
    dots: tuple[NarrowDot, ...]

    @property
    def lanes(self) -> int:
        """The lanes of a loop's vectors: as many 32-bit numbers as fill a register."""
        return self.vector_bytes // 4


# What BRAZE_TARGET_CPU may name, and the features that LLVM then takes for granted.
V3 = ("sse4.2", "popcnt", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe")
X86_LEVELS = {
    "x86-64": (),
    "x86-64-v3": V3,
    "x86-64-v4": (*V3, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"),
}


def _l2_bytes() -> int:
    try:
        size = Path("/sys/devices/system/cpu/cpu0/cache/index2/size").read_text()
        return int(size.strip().removesuffix("K")) << 10 or TYPICAL_L2_BYTES
    except (OSError, ValueError):
        return TYPICAL_L2_BYTES


@functools.cache
def host_target() -> Target:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    triple, host = llvm.get_process_triple(), llvm.get_host_cpu_features()
    cpu, features = llvm.get_host_cpu_name(), host.flatten()
    present = {name for name, enabled in host.items() if enabled}
    is_x86 = triple.startswith("x86_64")
    if level := os.environ.get("BRAZE_TARGET_CPU"):
        usable = [name for name, needs in X86_LEVELS.items() if is_x86 and present.issuperset(needs)]
        if level not in usable:
            raise ValueError(
                f"BRAZE_TARGET_CPU is {level!r}; this processor can run: {', '.join(usable) or 'none'}"
            )
        cpu, features, present = level, "", set(X86_LEVELS[level])
    vector_bytes = 64 if "avx512bw" in present else 32 if "avx2" in present else 16
    registers = 16 if is_x86 and vector_bytes < 64 else 32
    has_fma, has_half = (not is_x86 or name in present for name in ("fma", "f16c"))
    dots = tuple(dot for dot in NARROW_DOTS if dot.feature in present)
    return Target(
        triple, cpu, features, vector_bytes, registers, _l2_bytes(), is_x86, has_fma, has_half, dots
    )
