"""Layers that take their input size from their first input."""

from __future__ import annotations

from typing import Any

from braze.modes import no_grad
from braze.nn.modules.module import Module
from braze.nn.parameter import is_lazy


class LazyModuleMixin(Module):
    """Calls `initialize_parameters` with the first input, then turns into `cls_to_become`."""

    cls_to_become: type[Module] | None = None

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.register_forward_pre_hook(_initialize, with_kwargs=True)

    def has_uninitialized_params(self) -> bool:
        return any(map(is_lazy, [*self._parameters.values(), *self._buffers.values()]))


def _initialize(module: LazyModuleMixin, arguments: tuple[Any, ...], options: dict[str, Any]) -> None:
    with no_grad():
        module.initialize_parameters(*arguments, **options)
    if module.has_uninitialized_params():
        raise RuntimeError(f"module {module._get_name()} has not been fully initialized")
    for key, hook in list(module._forward_pre_hooks.items()):
        if hook is _initialize:
            del module._forward_pre_hooks[key], module._hooks_with_kwargs[key]
    if not any(
        [module._forward_pre_hooks, module._forward_hooks, module._backward_pre_hooks, module._backward_hooks]
    ):
        del module._hooked
    if module.cls_to_become is not None:
        module.__class__ = module.cls_to_become  # type: ignore[assignment]
