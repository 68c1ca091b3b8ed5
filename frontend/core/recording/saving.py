"""How the tape holds a tensor that a gradient reads, so that later edits reach it as they do in PyTorch.

A gradient here may read other tensors than PyTorch's does. Raising when those have been written to would stop
a program that PyTorch runs, so the tape keeps their old values too. It raises only where an op's definition
says that PyTorch does.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from typing import TypeAlias

from braze.core.tensor.layout import Layout


class Saves(enum.Flag):
    """What PyTorch keeps for an op's gradient."""

    UNSTATED = 0
    INPUTS = enum.auto()  # So a write to one before the backward pass is an error.
    RESULTS = enum.auto()  # Likewise.
    COPIES = enum.auto()  # Of the inputs, or things computed from them, which no later edit reaches.
    VIEWS = enum.auto()  # Of the inputs, which `x.data = y` does not reach.
    NO_RESULTS = enum.auto()


# A function is given the inputs' layouts and a position among them, and answers for that input.
Saving: TypeAlias = Saves | Callable[[Sequence[Layout], int], Saves]


class Held(enum.Enum):
    TENSOR = "sees `x.data = y` and writes through `x.data`"
    MEMORY = "sees only writes through `x.data`"
    VALUE = "sees neither"


def how_held(saving: Saving, layouts: Sequence[Layout], position: int) -> tuple[Held, bool]:
    """Also say whether a write to the tensor is an error. `position` counts the inputs, then the results."""
    if position >= len(layouts):
        saves = saving if isinstance(saving, Saves) else Saves.UNSTATED
        return Held.VALUE if Saves.NO_RESULTS in saves else Held.MEMORY, Saves.RESULTS in saves
    saves = saving if isinstance(saving, Saves) else saving(layouts, position)
    held = Held.VALUE if Saves.COPIES in saves else Held.MEMORY if Saves.VIEWS in saves else Held.TENSOR
    return held, Saves.INPUTS in saves
