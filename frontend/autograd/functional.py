"""Jacobians, Hessians and their products with vectors, for functions of a tensor or a tuple of tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from braze.autograd.api import grad
from braze.core.tensor.modes import enable_grad, modes
from braze.core.tensor.nested import with_tensors
from braze.core.tensor.tensors import Tensor, alias
from braze.ops.creation import arange
from braze.runtime.realize import settle

Function = Callable[..., Any]
with_gradients: Callable[[Function], Function] = enable_grad()


def tracked(tensor: Tensor, keep_history: bool) -> Any:
    """Return a stand-in with a gradient of its own."""
    if modes.levels:
        from braze.core.transforms import batching, tangents

        for level in batching.batch_levels()[-1:]:
            tensor = tangents.lifted(tensor, level)
    if keep_history and tensor.requires_grad:
        return tensor.view_as(tensor)
    return alias(tensor).requires_grad_()


def pull_back(
    outputs: Sequence[Tensor],
    inputs: Sequence[Tensor],
    seeds: Sequence[Tensor | None],
    create_graph: bool,
    strict: bool = False,
    retain_graph: bool = True,
) -> list[Tensor]:
    """Return the vector-Jacobian product. An unused input gets zeros or, if `strict`, an error."""
    live = [(output, seed) for output, seed in zip(outputs, seeds) if output.requires_grad]
    found = grad(
        [x for x, _ in live], inputs, [x for _, x in live], retain_graph, create_graph, allow_unused=True
    )
    if strict and (len(live) < len(outputs) or any(gradient is None for gradient in found)):
        raise RuntimeError("an output is independent of an input, which strict=True forbids")
    return [x.new_zeros(x.shape) if gradient is None else gradient for x, gradient in zip(inputs, found)]


def push_forward(
    outputs: Sequence[Tensor],
    inputs: Sequence[Tensor],
    tangents: Sequence[Tensor],
    create_graph: bool,
    strict: bool,
) -> list[Tensor]:
    """Return the Jacobian-vector product: the pull-back is linear in its seeds, so pull back through it."""
    seeds = [output.new_zeros(output.shape).requires_grad_() for output in outputs]
    return pull_back(pull_back(outputs, inputs, seeds, True, strict), seeds, tangents, create_graph, strict)


@with_gradients
def jacobian_blocks(
    outputs: Sequence[Tensor], inputs: Sequence[Tensor], create_graph: bool, strict: bool = False
) -> list[list[Tensor]]:
    """Return the Jacobian of each output by each input."""
    blocks = []
    for output in outputs:
        positions = arange(output.numel(), device=output.device).view(output.shape)
        found = [x.new_zeros((output.numel(), *x.shape)) for x in inputs]
        for row in range(output.numel()):
            for block, gradient in zip(
                found, pull_back([output], inputs, [positions == row], create_graph, strict)
            ):
                block[row] = gradient
            # Every row then runs the same plan.
            settle()
        blocks.append([block.view((*output.shape, *x.shape)) for block, x in zip(found, inputs)])
    return blocks


def _tensors(value: Any, what: str) -> list[Tensor]:
    items = list(value) if isinstance(value, tuple) else [value]
    if not all(isinstance(item, Tensor) for item in items):
        raise TypeError(f"{what} must be a tensor or a tuple of tensors, not {type(value).__name__}")
    return items


@with_gradients
def _run(func: Function, inputs: Any, create_graph: bool) -> tuple[list[Tensor], list[Tensor], Any]:
    arguments = [tracked(tensor, create_graph) for tensor in _tensors(inputs, "the inputs")]
    result = func(*arguments)
    outputs = _tensors(result, "the function's result")
    return arguments, outputs, result if create_graph else with_tensors(result, [x.detach() for x in outputs])


def _vectors(v: Any, partners: Sequence[Tensor]) -> list[Tensor]:
    if v is None and (len(partners) != 1 or partners[0].numel() != 1):
        raise RuntimeError("v may be left out only where it would have a single element")
    vectors = [partners[0].new_ones(partners[0].shape)] if v is None else _tensors(v, "v")
    shapes = [[list(x.shape) for x in side] for side in (vectors, partners)]
    if shapes[0] != shapes[1]:
        raise RuntimeError(f"v has shapes {shapes[0]}, where {shapes[1]} are expected")
    return vectors


def _gradient(outputs: list[Tensor], arguments: list[Tensor], strict: bool) -> list[Tensor]:
    if len(outputs) != 1 or outputs[0].numel() != 1:
        raise RuntimeError("second derivatives need a function that returns a tensor of one element")
    return pull_back(outputs, arguments, [None], True, strict)


def vjp(func: Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False) -> Any:
    """Return a function's value, and a vector times its Jacobian."""
    arguments, outputs, result = _run(func, inputs, create_graph)
    return result, with_tensors(
        inputs, pull_back(outputs, arguments, _vectors(v, outputs), create_graph, strict)
    )


def jvp(func: Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False) -> Any:
    """Return a function's value, and its Jacobian times a vector."""
    arguments, outputs, result = _run(func, inputs, create_graph)
    pushed = push_forward(outputs, arguments, _vectors(v, arguments), create_graph, strict)
    return result, with_tensors(result, pushed)


def vhp(func: Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False) -> Any:
    """Return a function's value, and a vector times its Hessian."""
    arguments, outputs, result = _run(func, inputs, create_graph)
    gradient = _gradient(outputs, arguments, strict)
    return result, with_tensors(
        inputs, pull_back(gradient, arguments, _vectors(v, arguments), create_graph, strict)
    )


def hvp(func: Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False) -> Any:
    """Return a function's value, and its Hessian times a vector."""
    arguments, outputs, result = _run(func, inputs, create_graph)
    gradient = _gradient(outputs, arguments, strict)
    pushed = push_forward(gradient, arguments, _vectors(v, arguments), create_graph, strict)
    return result, with_tensors(inputs, pushed)


def _is_forward(strategy: str, vectorize: bool, create_graph: bool, strict: bool) -> bool:
    if strategy not in ("reverse-mode", "forward-mode"):
        raise AssertionError(
            f"Expected strategy to be either 'forward-mode' or 'reverse-mode', not {strategy!r}"
        )
    if strategy == "forward-mode" and (create_graph or not vectorize):
        raise NotImplementedError("the 'forward-mode' strategy needs vectorize=True and create_graph=False")
    if vectorize and strict and strategy == "forward-mode":
        raise RuntimeError("strict=True and the 'forward-mode' strategy are not supported together")
    return strategy == "forward-mode"


def _blocks(
    outputs: list[Tensor], arguments: list[Tensor], create_graph: bool, strict: bool, vectorize: bool
) -> Any:
    if not vectorize or strict:
        return jacobian_blocks(outputs, arguments, create_graph, strict)
    from braze.autograd.jacobians import by_rows

    return by_rows(lambda seeds: pull_back(outputs, arguments, seeds, create_graph), outputs)


def _forward_blocks(func: Function, inputs: Any) -> Any:
    from braze.func import jacfwd

    given = _tensors(inputs, "the inputs")
    return jacfwd(func, tuple(range(len(given))) if isinstance(inputs, tuple) else 0, randomness="same")(
        *given
    )


def jacobian(
    func: Function,
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    strategy: str = "reverse-mode",
) -> Any:
    """Compute a function's Jacobian: a row at a time or, with `vectorize`, all at once."""
    if _is_forward(strategy, vectorize, create_graph, strict):
        return _forward_blocks(func, inputs)
    arguments, outputs, result = _run(func, inputs, create_graph)
    blocks = _blocks(outputs, arguments, create_graph, strict, vectorize)
    return with_tensors(result, [with_tensors(inputs, row) for row in blocks])


def hessian(
    func: Function,
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    outer_jacobian_strategy: str = "reverse-mode",
) -> Any:
    """Compute the second derivatives of a function with one output."""

    def gradient(*given: Tensor) -> Any:
        arguments, outputs, _ = _run(func, given, True)
        return with_tensors(inputs, _gradient(outputs, arguments, strict))

    if _is_forward(outer_jacobian_strategy, vectorize, create_graph, strict):
        return _forward_blocks(gradient, inputs)
    arguments, outputs, _ = _run(func, inputs, create_graph)
    blocks = _blocks(_gradient(outputs, arguments, strict), arguments, create_graph, strict, vectorize)
    return with_tensors(inputs, [with_tensors(inputs, row) for row in blocks])
