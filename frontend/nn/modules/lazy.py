"""Layers that take their input size from their first input."""

from __future__ import annotations

from typing import Any

from braze.core.tensor.modes import no_grad
from braze.core.tensor.tensors import Tensor
from braze.nn.modules.module import Module
from braze.nn.parameter import is_lazy


class LazyModuleMixin(Module):
    """Calls `initialize_parameters` with the first input, then turns into `cls_to_become`."""

    cls_to_become: type[Module] | None = None

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._await_input()

    def _await_input(self) -> None:
        self._load_hook = self._register_load_state_dict_pre_hook(self._lazy_load_hook)
        self._initialize_hook = self.register_forward_pre_hook(self._infer_parameters, with_kwargs=True)

    def has_uninitialized_params(self) -> bool:
        return any(map(is_lazy, [*self._parameters.values(), *self._buffers.values()]))

    def _lazy_load_hook(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        for name, tensor in {**self._parameters, **self._buffers}.items():
            saved = state_dict.get(prefix + name)
            if is_lazy(tensor) and isinstance(saved, Tensor) and not is_lazy(saved):
                tensor.materialize(saved.shape)

    def _infer_parameters(self, module: Any, args: Any, kwargs: dict[str, Any] | None = None) -> None:
        with no_grad():
            module.initialize_parameters(*args, **kwargs or {})
        if module.has_uninitialized_params():
            raise RuntimeError(f"module {module._get_name()} has not been fully initialized")
        for name in "_initialize_hook", "_load_hook":
            vars(module).pop(name).remove()
        if module.cls_to_become is not None:
            module.__class__ = module.cls_to_become

    def _upgrade_pickle(self) -> None:
        super()._upgrade_pickle()
        for key, hook in list(self._forward_pre_hooks.items()):
            if hook is _initialize:
                del self._forward_pre_hooks[key], self._forward_pre_hooks_with_kwargs[key]
                self._await_input()


_initialize = object()  # What braze 0.1's pickles name as a lazy module's hook.
