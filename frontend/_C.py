"""The names in PyTorch's compiled module that its pickles use. The catalogue has more."""

from __future__ import annotations

import contextlib
import functools
import importlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import braze
from braze import overrides
from braze.compat.spellings import add_module, extend
from braze.core.recording import overriding
from braze.core.tensor.modes import modes
from braze.core.tensor.tensors import Tensor
from braze.ops.random.generators import Generator as Generator

TensorBase = _TensorBase = Tensor
_disabled_torch_function_impl = overriding.disabled
DisableTorchFunction = functools.partial(overriding.answering, subclasses=False, modes=False)
DisableTorchFunctionSubclass = functools.partial(overriding.answering, subclasses=False)
_has_torch_function = overrides.has_torch_function
_has_torch_function_unary = overrides.has_torch_function_unary
_has_torch_function_variadic = overrides.has_torch_function_variadic
# An operator that its own autograd kernel calls goes on to the next kernel anyway.
_AutoDispatchBelowAutograd = braze.no_grad


@contextlib.contextmanager
def _ExcludeDispatchKeyGuard(keys: Iterable[Any]) -> Iterator[None]:
    """Turn autocast off for some dispatch keys' devices."""
    with contextlib.ExitStack() as stack:
        for key in keys:
            if not key.name.startswith("Autocast"):
                raise NotImplementedError(f"braze cannot exclude the dispatch key {key.name}")
            if (device := key.name.removeprefix("Autocast").lower()) in modes.autocast:
                stack.enter_context(braze.autocast(device, enabled=False))
        yield


class _Functions:
    """PyTorch pickles `torch.relu` as an attribute of this."""

    def __getattr__(self, name: str) -> Any:
        return getattr(braze if hasattr(braze, name) else braze.nn.functional, name)


_VariableFunctionsClass = _Functions()


def _forwarding(public: str, prefix: str = "") -> Callable[[str], Any]:
    def find(name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        known = "logsigmoid" if name == "log_sigmoid" else name.removeprefix(prefix)
        return getattr(importlib.import_module(public), known)

    return find


add_module(f"{__name__}._nn", __getattr__=_forwarding("braze.nn.functional"))
add_module(f"{__name__}._linalg", __getattr__=_forwarding("braze.linalg", "linalg_"))
add_module(f"{__name__}._special", __getattr__=_forwarding("braze.special", "special_"))
extend(__name__)
