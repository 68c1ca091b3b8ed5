"""Wrote the files beside it. Run it only with braze 0.1.0 (commit 8e50d33) and PyTorch installed."""

import contextlib
import functools
import importlib
import pickle
import pkgutil
import sys
from pathlib import Path

import objects
import torch

import braze

HERE = Path(__file__).parent
# A saved object may hold an instance of any class in these, private or not.
HELD = ("braze.nn", "braze.optim", "braze.amp", "braze.distributions", "braze.utils.data")
# These are only inherited from, and PyTorch has no such names, so no file holds one.
BASES = ("_Recomputed", "_Scaling", "_Compound")
REBUILDERS = (
    "storage rebuild", "storage _storage_from_bytes", "nn.parameter _rebuild", "autograd.api RemovableHandle",
    "distributed.groups member_of",
)  # fmt: skip


def counterpart(name):
    with contextlib.suppress(ImportError):
        return importlib.import_module(name.replace("braze", "torch", 1))
    return functools.reduce(lambda holder, part: getattr(holder, part, None), name.split(".")[1:], torch)


def nameable():
    """Yield all that a program can reach by one of PyTorch's names, and what its objects may hold."""
    for found in pkgutil.walk_packages(braze.__path__, "braze."):
        if not found.name.endswith("__main__"):
            with contextlib.suppress(ImportError):
                importlib.import_module(found.name)
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == "braze" and not name.startswith(("braze.ir", "braze.runtime")):
            public = dir(module) if name == "braze.debug" else dir(counterpart(name))
            yield from (getattr(module, member, None) for member in public if member[0] != "_")
            if name.startswith(HELD) and not name.endswith(".workers"):
                classes = [x for x in vars(module).values() if isinstance(x, type) and x.__module__ == name]
                yield from (
                    kind
                    for kind in classes
                    if kind.__reduce__ is object.__reduce__ and kind.__name__ not in BASES
                )
    yield from (member for name, member in vars(braze.Tensor).items() if name[0] != "_")
    for module, name in map(str.split, REBUILDERS):
        yield getattr(sys.modules[f"braze.{module}"], name)


def names():
    found = {}
    for item in nameable():
        if isinstance(item, (braze.dtype, braze.formats._Constant)):
            module, name = "braze", item.name
        else:
            module, name = getattr(item, "__module__", None) or "", getattr(item, "__qualname__", "")
        if name and module.partition(".")[0] == "braze":
            with contextlib.suppress(pickle.PicklingError, AttributeError):
                pickle.dumps(item)
                found.setdefault(module, set()).add(name)
    return "".join(f"{module} {' '.join(sorted(found[module]))}\n" for module in sorted(found))


if __name__ == "__main__":
    everything = objects.everything()
    for name, item in everything.items():
        braze.save(item, HERE / f"{name}.pt")
    (HERE / "everything.pickle").write_bytes(pickle.dumps(everything))
    (HERE / "names.txt").write_text(names())
