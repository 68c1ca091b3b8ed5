"""Calling a module that has hooks, and the hooks that apply to every module."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from braze.autograd.function import Function
from braze.modes import modes
from braze.tensors import Tensor

if TYPE_CHECKING:
    from braze.nn.modules.module import Module

Hook = Callable[..., Any]
KINDS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")
everywhere: dict[str, dict[Any, Hook]] = {kind: {} for kind in KINDS}


def _of(module: Module, kind: str) -> list[tuple[Any, Hook]]:
    return [*everywhere[kind].items(), *getattr(module, kind).items()]


class BackwardHookFunction(Function):
    """Passes tensors through, and their gradients through a callback."""

    @staticmethod
    def forward(ctx: Any, callback: Hook, *tensors: Tensor) -> Any:
        ctx.callback = callback
        ctx.set_materialize_grads(False)
        return tuple(tensor.clone() for tensor in tensors)

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        return None, *ctx.callback(gradients)


def _tapped(items: Sequence[Any], callback: Hook) -> list[Any] | None:
    """Return `items` such that `callback` sees and may replace their gradients, if any has one."""
    items = list(items)
    count = len(items)
    positions = [at for at, item in enumerate(items) if isinstance(item, Tensor) and item.requires_grad]
    if not positions:
        return None

    def spread(gradients: Sequence[Any]) -> list[Any]:
        replaced = callback(tuple(map(dict(zip(positions, gradients)).get, range(count))))
        return [replaced[at] for at in positions]

    for at, tensor in zip(positions, BackwardHookFunction.apply(spread, *[items[at] for at in positions])):
        items[at] = tensor
    return items


class _BackwardHooks:
    """The backward hooks of one call."""

    def __init__(self, module: Module, arguments: Sequence[Any]) -> None:
        self.module = module
        self.input_count = len(arguments)
        self.grad_output: tuple[Any, ...] | None = None
        self.inputs_tapped = False

    def _run(self, kind: str, gradients: tuple[Any, ...], *rest: Any) -> tuple[Any, ...]:
        for _, hook in _of(self.module, kind):
            result = hook(self.module, gradients, *rest)
            if result is not None:
                if len(result) != len(gradients):
                    raise RuntimeError(
                        f"a backward hook returned {len(result)} gradients, not {len(gradients)}"
                    )
                gradients = tuple(result)
        return gradients

    def at_outputs(self, gradients: tuple[Any, ...]) -> tuple[Any, ...]:
        self.grad_output = gradients = self._run("_backward_pre_hooks", gradients)
        if not self.inputs_tapped:
            self.at_inputs((None,) * self.input_count)
        return gradients

    def at_inputs(self, gradients: tuple[Any, ...]) -> tuple[Any, ...]:
        grad_output, self.grad_output = self.grad_output, None
        return gradients if grad_output is None else self._run("_backward_hooks", gradients, grad_output)


def call(module: Module, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    called: set[Any] = set()
    result = None

    def run_forward_hook(key: Any, hook: Hook) -> Any:
        called.add(key)
        given = (arguments, options) if key in module._hooks_with_kwargs else (arguments,)
        replaced = hook(module, *given, result)
        return result if replaced is None else replaced

    backward = None
    try:
        for key, hook in _of(module, "_forward_pre_hooks"):
            if key in module._hooks_with_kwargs:
                arguments, options = hook(module, arguments, options) or (arguments, options)
            elif (replaced := hook(module, arguments)) is not None:
                arguments = replaced if isinstance(replaced, tuple) else (replaced,)
        if modes.grad_enabled and (_of(module, "_backward_hooks") or _of(module, "_backward_pre_hooks")):
            backward = _BackwardHooks(module, arguments)
            if (tapped := _tapped(arguments, backward.at_inputs)) is not None:
                arguments, backward.inputs_tapped = tuple(tapped), True
        result = module.forward(*arguments, **options)
        # Listed only now, since a pre-hook or `forward` may add or remove some.
        for key, hook in _of(module, "_forward_hooks"):
            result = run_forward_hook(key, hook)
    except Exception:
        for key, hook in _of(module, "_forward_hooks"):
            if key in module._hooks_always_called and key not in called:
                run_forward_hook(key, hook)
        raise
    if backward is None:
        return result
    if not isinstance(result, tuple):
        return (_tapped([result], backward.at_outputs) or [result])[0]
    return getattr(type(result), "_make", tuple)(_tapped(result, backward.at_outputs) or result)
