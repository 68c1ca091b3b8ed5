"""What PyTorch calls braze's classes and functions in a file, and the way back."""

from __future__ import annotations

import functools
import importlib
import sys
from collections.abc import Iterator
from typing import Any

import braze
from braze.core.tensor.pickled_names import own_module
from braze.core.tensor.tensors import Tensor

# A class in these packages has PyTorch's path as its `__module__`.
MIRRORED = ("braze.nn", "braze.optim", "braze.amp", "braze.cuda", "braze.utils")
# PyTorch's `safe_globals` knows these by their compiled module alone.
COMPILED_LAYERS = (
    "avg_pool2d", "avg_pool3d", "elu_", "gelu", "hardtanh_", "leaky_relu_", "linear", "one_hot",
    "scaled_dot_product_attention", "softplus", "softshrink",
)  # fmt: skip
RENAMED = {
    ("braze", "to_dlpack"): ("braze._C", "_to_dlpack"),
    ("braze.compat.other_devices", "GradScaler"): ("braze.cpu.amp.grad_scaler", "GradScaler"),
    ("braze.compat.supplied.datapipes", "functional_datapipe"): ("braze.utils.data", "functional_datapipe"),
    ("braze", "Generator"): ("braze._C", "Generator"),
    ("braze.nn.functional", "logsigmoid"): ("braze._C._nn", "log_sigmoid"),
    ("braze.nn.functional", "threshold"): ("braze.nn.functional", "_threshold"),
    ("braze.nn.utils", "get_total_norm"): ("braze.nn.utils.clip_grad", "_get_total_norm"),
    ("braze.nn.utils", "clip_grads_with_norm_"): ("braze.nn.utils.clip_grad", "_clip_grads_with_norm_"),
    **{("braze.nn.functional", name): ("braze._C._nn", name) for name in COMPILED_LAYERS},
}
_ORIGINAL = {theirs: own for own, theirs in RENAMED.items()}
# Modules of PyTorch whose members braze has only at the top.
AT_THE_TOP = ("braze.functional", "braze._lowrank", "braze._tensor_str", "braze.autograd.grad_mode")
FAMILIES = ("braze.nn.functional", "braze.linalg", "braze.special")


def _public_paths(item: Any, module: str) -> Iterator[tuple[str, str]]:
    """Yield the paths that lead to an item, best first."""
    name = item.__qualname__
    if (name.endswith("_") or name.startswith("to_")) and vars(Tensor).get(name) is item:
        yield "braze", f"Tensor.{name}"  # PyTorch has most of these only as methods.
    if module in ("braze", *FAMILIES) and vars(sys.modules[module]).get(name) is item:
        yield module, name
    if name in vars(braze)["_DEFINED_IN"] and getattr(braze, name) is item:
        yield "braze", name
    parts = module.split(".")
    # An operation may be defined in `ops` and offered only by one of the families.
    for place in (*(".".join(parts[:count]) for count in range(1, len(parts))), *FAMILIES):
        if not place.startswith(("braze.ir", "braze.ops", "braze.runtime")) and place in sys.modules:
            members = vars(sys.modules[place])
            names = [name for name, member in members.items() if member is item and name[0] != "_"]
            yield from ((place, name) for name in sorted(names, key=lambda name: name != item.__name__))
    yield from (("braze", f"Tensor.{name}") for name, member in vars(Tensor).items() if member is item)


def name_in_file(item: Any, name: str | None = None) -> tuple[str, str] | None:
    """Return the module and the name, perhaps dotted, under which PyTorch has one of braze's objects."""
    module = own_module(item)
    if module is None:
        return None
    path = module, name or item.__qualname__
    if name is None and not (isinstance(item, type) and module.startswith(MIRRORED)):
        path = next(_public_paths(item, module), path)
    module, name = RENAMED.get(path, path)
    return None if "<" in name else ("torch" + module.removeprefix("braze"), name)


def named(module: str, name: str) -> Any:
    """Return braze's counterpart of a name in `torch` or under it."""
    own = "braze" + module.removeprefix("torch")
    own, name = _ORIGINAL.get((own, name), (own, name))
    try:
        holder = importlib.import_module("braze" if own in AT_THE_TOP else own)
    except ModuleNotFoundError as error:
        # PyTorch often gives a file to one class, which the package then offers.
        package = own.rpartition(".")[0]
        if error.name != own or package == "braze" or not hasattr(sys.modules[package], name):
            raise
        holder = sys.modules[package]
    return functools.reduce(getattr, name.split("."), holder)
