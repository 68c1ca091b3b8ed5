"""A custom `Function` under `vmap` and forward mode."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from braze.autograd.function import Function, FunctionCtx, run_forward
from braze.autograd.functional import pull_back, tracked
from braze.core.recording.applying import frozen
from braze.core.tensor.levels import Unbatchable, outermost, running
from braze.core.tensor.modes import enable_grad, modes
from braze.core.tensor.nested import map_tensors, tensors_in
from braze.core.tensor.tensors import Tensor
from braze.core.transforms.batching import Batch
from braze.core.transforms.tangents import Tangents, paused
from braze.core.transforms.taping import edges_on, tape_of


class VmapInfo(NamedTuple):
    batch_size: int
    randomness: str


def _listed(returned: Any) -> list[Any]:
    return list(returned) if isinstance(returned, tuple) else [returned]


def _packed(outputs: Sequence[Any], like: Any) -> Any:
    return tuple(outputs) if isinstance(like, tuple) else outputs[0]


def _without_tangents(tree: Any, depth: int) -> Any:
    """Drop the tangents of the levels from `depth` on."""

    def stripped(tensor: Tensor) -> Tensor:
        while isinstance(level := outermost([tensor]), Tangents) and level.depth >= depth:
            tensor = level.primal(tensor)
        return tensor

    return map_tensors(stripped, tree)


def _repoint(ctx: FunctionCtx, old: Sequence[Any], new: Sequence[Any]) -> None:
    """Make a context name other tensors."""
    changes = {id(before): after for before, after in zip(old, new)}
    for name in ("_to_save", "_for_jvp", "_constant"):
        if tensors := getattr(ctx, name):
            setattr(ctx, name, tuple(changes.get(id(x), x) for x in tensors))


def run_transformed(function: type[Function], inputs: tuple[Any, ...]) -> tuple[FunctionCtx, list[Any], Any]:
    """Return the context, the inputs' edges on their tape, and the results with their tangents."""
    tape = tape_of(tensors_in(inputs))
    edges: list[Any] = edges_on(tape, inputs) if modes.grad_enabled else [None] * len(inputs)
    ctx, depth = FunctionCtx(tuple(edge is not None for edge in edges)), -1 if tape is None else tape.depth
    later = [level for level in modes.levels if level.depth > depth]
    with paused(later):
        if tape is None:
            returned = run_forward(function, ctx, inputs)
        else:
            returned = (_by_own_rule if function.vmap else _by_mapping)(function, ctx, inputs, tape)
    moving = [x for x in later if isinstance(x, Tangents) and x.flowing]
    if not moving:
        return ctx, edges, returned
    # A result may be an input, or a tensor that is kept somewhere, and must not share its tangent with that.
    given = _listed(returned)
    outputs = [
        frozen(_without_tangents(x, depth)) if isinstance(x, Tensor) and not _among(x, ctx._dirty) else x
        for x in given
    ]
    for position, output in enumerate(outputs):
        if output is not given[position]:
            output._edge = None
    kept = [(x, new) for x, new in zip(given, outputs) if not _among(x, inputs) or _among(x, ctx._constant)]
    _repoint(ctx, [x for x, _ in kept], [new for _, new in kept])
    for level in moving:
        own = _without_tangents(inputs, level.depth + 1)
        tangents = [level.tangent(x) if isinstance(x, Tensor) else None for x in own]
        if any(x is not None for x in tangents):
            with paused(moving[moving.index(level) :]), level.tracking():
                for output, tangent in zip(outputs, _tangents(function, ctx, inputs, outputs, tangents)):
                    if tangent is not None and not _among(output, ctx._constant):
                        level.attach(output, _without_tangents(tangent, level.depth))
    return ctx, edges, _packed(outputs, returned)


def _among(item: Any, items: Sequence[Any]) -> bool:
    return any(item is other for other in items)


def _zeros_like(x: Any) -> Any:
    return x.new_zeros(x.shape) if isinstance(x, Tensor) and x.dtype.is_inexact else None


def _tangents(
    function: type[Function],
    ctx: FunctionCtx,
    inputs: Sequence[Any],
    outputs: Sequence[Any],
    tangents: list[Any],
) -> list[Any]:
    ctx = copy.copy(ctx)
    if function.jvp is not None:
        ctx._unpacked = ctx._for_jvp or ctx._to_save
        if ctx._materializes:
            tangents = [_zeros_like(x) if own is None else own for x, own in zip(inputs, tangents)]
        found = _listed(function.jvp(ctx, *tangents))
        if len(found) != len(outputs):
            raise RuntimeError(
                f"{function.__name__}.jvp returned {len(found)} tangents for {len(outputs)} results"
            )
        return found
    # `backward` is linear in its gradients, and its transpose gives the tangents.
    ctx.needs_input_grad, outer = tuple(x is not None for x in tangents), modes.grad_enabled
    with enable_grad():
        seeds = [zeros if zeros is None else tracked(zeros, False) for zeros in map(_zeros_like, outputs)]
        pairs = zip(_listed(function.backward(ctx, *seeds)), tangents)
        flowing = [
            (gradient, tangent) for gradient, tangent in pairs if gradient is not None and tangent is not None
        ]
        if not all(gradient.requires_grad for gradient, _ in flowing):
            raise NotImplementedError(
                f"{function.__name__} needs a jvp method for forward-mode differentiation"
            )
        fitted = [gradient.sum_to_size(tangent.shape) for gradient, tangent in flowing]
    present = [seed for seed in seeds if seed is not None]
    pushed = iter(pull_back(fitted, present, [x for _, x in flowing], outer))
    return [seed if seed is None else next(pushed) for seed in seeds]


def _by_own_rule(function: Any, ctx: FunctionCtx, inputs: tuple[Any, ...], level: Batch) -> Any:
    plain = _without_tangents(inputs, level.depth)
    dims = tuple(
        map_tensors(lambda x: 0 if (own := level.own(x)) and own.mapped else None, given)
        if tensors_in(given)
        else None
        for given in plain
    )
    inners = map_tensors(lambda x: level.opened(x)[0], plain)
    with level.outside():
        if any(own and own.mapped for own in map(level.own, tensors_in(plain))):
            returned, places = function.vmap(VmapInfo(level.size, level.randomness), dims, *inners)
        else:
            returned, places = function.apply(*inners), None
    outputs = _listed(returned)
    places = list(places) if isinstance(places, (tuple, list)) else [places] * len(outputs)
    wrapped = [
        level.wrapped(x if dim is None else x.movedim(dim, 0), dim is not None)
        if isinstance(x, Tensor)
        else x
        for x, dim in zip(outputs, places, strict=True)
    ]
    level.tracked = True
    if function.setup_context is not None:
        function.setup_context(ctx, inputs, _packed(wrapped, returned))
    return _packed(wrapped, returned)


def _by_mapping(function: type[Function], ctx: FunctionCtx, inputs: tuple[Any, ...], level: Batch) -> Any:
    """Apply a function beneath the level, whose methods run this one's within the level again."""
    stack, sample = modes.levels, FunctionCtx(())
    opened = [
        level.opened(x) if isinstance(x, Tensor) else (x, False)
        for x in _without_tangents(inputs, level.depth)
    ]
    mapped, saved_mapped, seen = [flag for _, flag in opened], list[bool](), list[Any]()

    def wrapped(items: Sequence[Any], flags: Sequence[bool]) -> list[Any]:
        return [level.wrapped(x, flag) if isinstance(x, Tensor) else x for x, flag in zip(items, flags)]

    def spread(items: Sequence[Any]) -> list[Any]:
        return [level.spread(x) if isinstance(x, Tensor) else x for x in items]

    @contextlib.contextmanager
    def again(beneath: Any) -> Iterator[FunctionCtx]:
        depth, active = level.depth, level.active
        try:
            with running(modes.levels), level:
                own = copy.copy(sample)
                saved = wrapped(beneath.saved_tensors, saved_mapped)
                own._to_save, own._for_jvp = (
                    tuple(saved[: len(own._to_save)]),
                    tuple(saved[len(own._to_save) :]),
                )
                own.needs_input_grad = beneath.needs_input_grad
                yield own
        finally:
            level.depth, level.active = depth, active

    def forward(beneath: Any, *inners: Any) -> Any:
        sample.needs_input_grad = tuple(map(max, beneath.needs_input_grad, ctx.needs_input_grad))
        with running(stack):
            returned = run_forward(function, sample, given := wrapped(inners, mapped))
        if sample._dirty:
            raise Unbatchable(level, f"{function.__name__} modifies its input")
        results = spread(outputs := _listed(returned))
        seen[:] = [*given, *outputs]
        known = {id(x): pair for x, pair in zip(seen, [*zip(inners, mapped), *((x, True) for x in results)])}
        kept = [
            (None, False) if x is None else known.get(id(x)) or level.opened(x)
            for x in (*sample._to_save, *(sample._for_jvp or ()))
        ]
        saved_mapped[:] = [flag for _, flag in kept]
        beneath.save_for_backward(*[x for x, _ in kept])
        beneath.mark_non_differentiable(*[known[id(x)][0] for x in sample._constant])
        beneath.set_materialize_grads(sample._materializes)
        return _packed(results, returned)

    def backward(beneath: Any, *gradients: Any) -> Any:
        with again(beneath) as own:
            flowing = _listed(function.backward(own, *wrapped(gradients, [True] * len(gradients))))
            # The tape sums the batch away for an input that has none.
            fitted = [
                x if x is None else x.sum_to_size(given.shape)
                for x, given in zip(flowing, seen[: len(mapped)])
            ]
            return tuple(spread(fitted))

    def jvp(beneath: Any, *tangents: Any) -> Any:
        with again(beneath) as own:
            count = len(mapped)
            return tuple(
                spread(_tangents(function, own, seen[:count], seen[count:], wrapped(tangents, mapped)))
            )

    methods = {method.__name__: staticmethod(method) for method in (forward, backward, jvp)}
    beneath: Any = type(function.__name__, (Function,), methods)
    with level.outside():
        returned = beneath.apply(*[x for x, _ in opened])
    outputs = wrapped(_listed(returned), [True] * len(seen))
    level.tracked = True
    vars(ctx).update(vars(sample), needs_input_grad=ctx.needs_input_grad)
    _repoint(ctx, seen[::-1], [*inputs, *outputs][::-1])
    return _packed(outputs, returned)
