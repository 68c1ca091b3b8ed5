"""Calling a module that has hooks."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from braze.autograd.function import Function
from braze.autograd.node_hooks import run_hooks
from braze.core.tensor.modes import modes
from braze.core.tensor.tensors import Tensor

if TYPE_CHECKING:
    from braze.nn.modules.module import Module

Hook = Callable[..., Any]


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
    """The full backward hooks of one call: those that the module had when it was made."""

    def __init__(self, module: Module, before: list[Hook], after: list[Hook], input_count: int) -> None:
        self.before = [functools.partial(hook, module) for hook in before]
        self.after = [functools.partial(hook, module) for hook in after]
        self.input_count = input_count
        self.grad_output: tuple[Any, ...] | None = None
        self.inputs_tapped = False

    def at_outputs(self, gradients: tuple[Any, ...]) -> tuple[Any, ...]:
        self.grad_output = gradients = run_hooks(self.before, gradients)
        if not self.inputs_tapped:
            self.at_inputs((None,) * self.input_count)
        return gradients

    def at_inputs(self, gradients: tuple[Any, ...]) -> tuple[Any, ...]:
        grad_output, self.grad_output = self.grad_output, None
        return gradients if grad_output is None else run_hooks(self.after, gradients, grad_output)

    def tapped_result(self, result: Any) -> Any:
        if not isinstance(result, tuple):
            return (_tapped([result], self.at_outputs) or [result])[0]
        return getattr(type(result), "_make", tuple)(_tapped(result, self.at_outputs) or result)


def _hook_last_operation(module: Module, result: Any, older: list[Hook]) -> None:
    """Attach the older kind of backward hook to whatever made the first tensor of the result."""
    while not isinstance(result, Tensor):
        is_table = isinstance(result, dict)
        result = next(x for x in result.values() if isinstance(x, Tensor)) if is_table else result[0]
    if (operation := result.grad_fn) is not None:
        warnings.warn(
            "register_backward_hook sees only a module's last operation; use register_full_backward_hook",
            FutureWarning,
            stacklevel=6,
        )
        for hook in older:
            operation.register_hook(functools.partial(hook, module))


def call(
    module: Module, everywhere: Mapping[str, Any], arguments: tuple[Any, ...], options: dict[str, Any]
) -> Any:
    """Run `forward` among its hooks. `everywhere` has the tables for all modules, by name."""
    called: set[Any] = set()
    result = None

    def listed(table: str) -> list[tuple[Any, Hook]]:
        return [*everywhere["_global" + table].items(), *getattr(module, table).items()]

    def is_marked(table: str, key: Any) -> bool:
        return key in everywhere["_global" + table] or key in getattr(module, table)

    def run_forward_hook(key: Any, hook: Hook) -> Any:
        called.add(key)
        given = (arguments, options) if is_marked("_forward_hooks_with_kwargs", key) else (arguments,)
        replaced = hook(module, *given, result)
        return result if replaced is None else replaced

    before, (full, older) = module._get_backward_pre_hooks(), module._get_backward_hooks()
    backward = None
    try:
        for key, hook in listed("_forward_pre_hooks"):
            if key in module._forward_pre_hooks_with_kwargs:
                if (replaced := hook(module, arguments, options)) is not None:
                    if not isinstance(replaced, tuple) or len(replaced) != 2:
                        raise RuntimeError("a pre-hook with kwargs must return None or (args, kwargs)")
                    arguments, options = replaced
            elif (replaced := hook(module, arguments)) is not None:
                arguments = replaced if isinstance(replaced, tuple) else (replaced,)
        if modes.grad_enabled and (before or full):
            backward = _BackwardHooks(module, before, full, len(arguments))
            if (tapped := _tapped(arguments, backward.at_inputs)) is not None:
                arguments, backward.inputs_tapped = tuple(tapped), True
        result = module.forward(*arguments, **options)
        # Listed only now, since a pre-hook or `forward` may add or remove some.
        for key, hook in listed("_forward_hooks"):
            result = run_forward_hook(key, hook)
    except Exception:
        for key, hook in listed("_forward_hooks"):
            if is_marked("_forward_hooks_always_called", key) and key not in called:
                try:
                    result = run_forward_hook(key, hook)
                except Exception as error:
                    warnings.warn(f"a hook raised {error!r} while another error was raised", stacklevel=5)
        raise
    if backward is not None:
        result = backward.tapped_result(result)
    if older:
        _hook_last_operation(module, result, older)
    return result
