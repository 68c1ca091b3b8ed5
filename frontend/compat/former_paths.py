"""The modules that programs and pickles written for braze 0.1 name, and where each is now."""

from __future__ import annotations

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

MOVED = {
    "braze.autograd.public": "braze.autograd",
    "braze.composite": "braze.core.recording.composite",
    "braze.distributions.relaxed_one_hot_categorical": "braze.distributions.relaxed_categorical",
    "braze.generators": "braze.ops.random.generators",
    "braze.modes": "braze.core.tensor.modes",
    "braze.ops.random_draws": "braze.ops.random.draws",
    "braze.ops.special_gamma": "braze.ops.special.gamma",
    "braze.other_devices": "braze.compat.other_devices",
    "braze.registry": "braze.core.recording.registry",
    "braze.runner": "braze.compat.runner",
    "braze.switches": "braze.compat.switches",
    "braze.tensors": "braze.core.tensor.tensors",
}


class Finder:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in MOVED else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """Python's own empty module will do until it is replaced."""

    def exec_module(self, placeholder: ModuleType) -> None:
        sys.modules[placeholder.__name__] = importlib.import_module(MOVED[placeholder.__name__])


sys.meta_path.append(Finder())
