"""Gives modules, classes and functions PyTorch's names, for as long as braze stands in for it.

Libraries save a class's `__module__` and test it on loading, and pickle and `inspect` look it up in
`sys.modules`.
"""

from __future__ import annotations

import sys
from types import FunctionType, ModuleType
from typing import Any

from braze.compat import spellings
from braze.core.recording import registry

# These keep braze's names. Plans in the disk cache name some of them, and any process may read those.
_PRIVATE = tuple(
    f"braze.{x}." for x in (*spellings.INTERNAL, "backends", "ops", "debug", "extend", "__main__")
)
# These modules' functions take their path. Any other keeps that of its file.
FUNCTION_HOMES = (
    "", "amp", "autograd", "cuda", "fft", "func", "linalg", "nn.functional", "nn.init", "nn.utils",
    "nn.utils.rnn", "serialization", "special", "utils.checkpoint", "utils.data", "utils._pytree",
)  # fmt: skip
# By the module that offers them, the classes that PyTorch defines somewhere other than braze does.
CLASS_HOMES = {
    "": {"": "finfo iinfo OutOfMemoryError", "_C": "Generator"},
    "autograd": {
        "autograd.anomaly_mode": "detect_anomaly set_detect_anomaly",
        "autograd.grad_mode": "enable_grad inference_mode no_grad set_grad_enabled",
        "autograd.variable": "Variable",
    },
    "cuda.amp": {"cuda.amp.grad_scaler": "GradScaler"},
    "distributed": {
        "distributed": "DistError",
        "distributed.distributed_c10d": "Backend GroupMember ProcessGroup ReduceOp Work",
    },
    "distributions": {
        "distributions.one_hot_categorical": "OneHotCategoricalStraightThrough",
    },
    "distributions.transforms": {
        "distributions.transforms": """AbsTransform AffineTransform CatTransform ComposeTransform
        CorrCholeskyTransform CumulativeDistributionTransform ExpTransform IndependentTransform
        LowerCholeskyTransform PositiveDefiniteTransform PowerTransform ReshapeTransform SigmoidTransform
        SoftmaxTransform SoftplusTransform StackTransform StickBreakingTransform TanhTransform Transform"""
    },
    "optim": {"optim": "Muon"},
    "profiler": {"profiler.profiler": "ProfilerAction profile"},
}


def is_public(name: str) -> bool:
    return name.partition(".")[0] == "braze" and not f"{name}.".startswith(_PRIVATE)


def _in_torch(name: str) -> str:
    return "torch" + name.removeprefix("braze")


def _own_path(member: Any) -> str | None:
    """Return the path below `braze` that a member names as its module, if it still names one."""
    package, _, path = (member.__module__ or "").partition(".")
    return path if package == "braze" else None


def _rename(member: Any, module: str) -> None:
    member.__module__ = _in_torch(module)
    if member.__doc__ is None:  # Libraries build their own from it.
        member.__doc__ = f"As in PyTorch's `{member.__module__}`."


def _home(path: str) -> ModuleType:
    name = f"braze.{path}".rstrip(".")
    if path == "_C":
        return __import__(name, fromlist=["Generator"])
    return sys.modules.get(name) or spellings.add_module(name)


def adopt_added(module: ModuleType) -> None:
    """A module with no file is there because PyTorch defines its classes at that path."""
    for name in vars(module)["__all__"]:
        if isinstance(member := vars(module)[name], type):
            _rename(member, module.__name__)
    sys.modules[_in_torch(module.__name__)] = module


def adopt(module: ModuleType) -> None:
    """Rename a public module that has finished loading, and let it fall back on the catalogue."""
    path, members = module.__name__.partition(".")[2], vars(module)
    sys.modules[_in_torch(module.__name__)] = module
    spellings.extend(module.__name__)
    for home, names in CLASS_HOMES.get(path, {}).items():
        holder = _home(home)
        for name in names.split():
            vars(holder)[name] = members[name]
            _rename(members[name], holder.__name__)
    for name, member in [*members.items(), *(() if path else registry.members.items())]:
        if isinstance(member, type):
            if is_public(member.__module__):
                _rename(member, member.__module__)
        elif type(member) is FunctionType and path in FUNCTION_HOMES and name[0] != "_":
            if (own := _own_path(member)) in FUNCTION_HOMES:
                _rename(member, member.__module__)
            elif own is not None and member.__qualname__ == name:
                _rename(member, module.__name__)
