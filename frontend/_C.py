"""The names in PyTorch's compiled module that its pickles use. The rest is lacking."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from typing import Any

import braze
from braze.compat.spellings import Missing, add_module
from braze.core.recording import overriding
from braze.core.tensor.tensors import Tensor
from braze.ops.random.generators import Generator as Generator

TensorBase = _TensorBase = Tensor
_disabled_torch_function_impl = overriding.disabled
DisableTorchFunction = functools.partial(overriding.answering, subclasses=False, modes=False)
DisableTorchFunctionSubclass = functools.partial(overriding.answering, subclasses=False)
# An operator that its own autograd kernel calls goes on to the next kernel anyway.
_AutoDispatchBelowAutograd = braze.no_grad


class _Functions:
    """PyTorch pickles `torch.relu` as an attribute of this."""

    def __getattr__(self, name: str) -> Any:
        return getattr(braze if hasattr(braze, name) else braze.nn.functional, name)


_VariableFunctionsClass = _Functions()


def _forwarding(own: str, public: str, prefix: str = "") -> Callable[[str], Any]:
    def find(name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        known = "logsigmoid" if name == "log_sigmoid" else name.removeprefix(prefix)
        return getattr(importlib.import_module(public), known, None) or Missing(f"torch._C.{own}.{name}")

    return find


add_module(f"{__name__}._nn", __getattr__=_forwarding("_nn", "braze.nn.functional"))
add_module(f"{__name__}._linalg", __getattr__=_forwarding("_linalg", "braze.linalg", "linalg_"))
add_module(f"{__name__}._special", __getattr__=_forwarding("_special", "braze.special", "special_"))

__getattr__ = Missing("torch._C").__getattr__
__path__: list[str] = []
