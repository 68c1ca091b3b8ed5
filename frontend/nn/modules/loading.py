"""Loading a state dict into a tree of modules. Problems are collected, so that one error lists them all."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from braze.core.tensor.modes import no_grad
from braze.core.tensor.tensors import Tensor
from braze.nn.parameter import Parameter, is_lazy

if TYPE_CHECKING:
    from braze.nn.modules.module import Module


class _IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]

    def __repr__(self) -> str:
        if not self.missing_keys and not self.unexpected_keys:
            return "<All keys matched successfully>"
        return f"_IncompatibleKeys(missing_keys={self.missing_keys}, unexpected_keys={self.unexpected_keys})"


_IncompatibleKeys.__module__ = "braze.nn.modules.module"  # Where files look for it.


def load_tensor(module: Module, name: str, key: str, saved: Any, assign: bool) -> str | None:
    """Load the tensor `name` from what the checkpoint has under `key`, or return what is wrong with it."""
    tensor = getattr(module, name)
    if not isinstance(saved, Tensor):
        return f"expected a tensor for {key}, but the checkpoint has {type(saved).__name__}"
    if is_lazy(saved):
        return None if is_lazy(tensor) else f"the checkpoint's {key} is uninitialized"
    if is_lazy(tensor):
        return f"cannot load {key} into an uninitialized tensor outside a lazy module"
    if tensor.ndim == 0 and saved.shape == (1,):
        saved = saved[0]
    if saved.shape != tensor.shape:
        return f"size mismatch for {key}: the checkpoint has {saved.shape} and the model {tensor.shape}."
    if not assign:
        with no_grad():
            tensor.copy_(saved)
    elif name not in module._parameters:
        setattr(module, name, saved)
    elif isinstance(saved, Parameter):
        # The very same object, so that parameters tied in the checkpoint stay tied.
        setattr(module, name, saved.requires_grad_(tensor.requires_grad))
    else:
        setattr(module, name, Parameter(saved, tensor.requires_grad))
    return None


def _load_tree(
    module: Module, state: dict[str, Any], prefix: str, metadata: Mapping[str, Any], assign: bool,
    keys: _IncompatibleKeys, errors: list[str],
) -> None:  # fmt: skip
    own = {**metadata.get(prefix[:-1], {}), "assign_to_params_buffers": assign}
    module._load_from_state_dict(state, prefix, own, True, *keys, errors)
    for name, child in module._modules.items():
        if child is not None:
            inner = f"{prefix}{name}."
            part = {key: tensor for key, tensor in state.items() if key.startswith(inner)}
            _load_tree(child, part, inner, metadata, assign, keys, errors)
    for hook in module._load_state_dict_post_hooks.values():
        hook(module, keys)


def load(module: Module, state: Mapping[str, Any], strict: bool, assign: bool) -> _IncompatibleKeys:
    if not isinstance(state, Mapping):
        raise TypeError(f"Expected state_dict to be dict-like, got {type(state).__name__}")
    keys = _IncompatibleKeys([], [])
    errors: list[str] = []
    _load_tree(module, dict(state), "", getattr(state, "_metadata", {}), assign, keys, errors)
    for kind, names in ("Unexpected", keys.unexpected_keys), ("Missing", keys.missing_keys):
        if strict and names:
            errors.insert(0, f"{kind} key(s) in state_dict: " + ", ".join(f'"{x}"' for x in names) + ". ")
    if errors:
        raise RuntimeError(
            "\n\t".join([f"Error(s) in loading state_dict for {module._get_name()}:", *errors])
        )
    return keys
