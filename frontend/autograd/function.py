"""Operations whose gradient the user writes."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from braze.core.backward.engine import saved_tensors
from braze.core.recording.applying import edge_of
from braze.core.recording.packing import Packed
from braze.core.recording.registry import functions
from braze.core.recording.writes import track_write
from braze.core.tensor.modes import modes, no_grad
from braze.core.tensor.tape import Entry, Leaf, next_rank, output_edge
from braze.core.tensor.tensors import Tensor, alias
from braze.ir import broadcast_shapes


class FunctionCtx:
    """What `forward` hands to `backward`."""

    def __init__(self, needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad = needs_input_grad
        self._to_save: tuple[Tensor | None, ...] = ()
        self._unpacked: tuple[Tensor | None, ...] | None = None
        self._dirty: tuple[Tensor, ...] = ()
        self._constant: tuple[Tensor, ...] = ()
        self._materializes = True
        self._for_jvp: tuple[Tensor | None, ...] | None = None

    def save_for_forward(self, *tensors: Tensor | None) -> None:
        self._for_jvp = tensors

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        if not all(tensor is None or isinstance(tensor, Tensor) for tensor in tensors):
            raise TypeError("save_for_backward can only save tensors and None")
        self._to_save = tensors

    @property
    def saved_tensors(self) -> tuple[Tensor | None, ...]:
        return self._to_save if self._unpacked is None else self._unpacked

    def mark_dirty(self, *tensors: Tensor) -> None:
        self._dirty = tensors

    def mark_non_differentiable(self, *tensors: Tensor) -> None:
        self._constant = tensors

    def set_materialize_grads(self, value: bool) -> None:
        self._materializes = value


class _Rule:
    """A custom function's entry on the tape."""

    def __init__(
        self, function: type[Function], ctx: FunctionCtx, inputs: tuple[Any, ...], outputs: list[Any]
    ):
        self.function, self.ctx, self.name = function, ctx, function.__name__
        self.input_count, self.result_count = len(inputs), len(outputs)
        self.needed = [position for position, needs in enumerate(ctx.needs_input_grad) if needs]
        self.input_types = [inputs[position]._layout.type for position in self.needed]
        self.result_types = [x._layout.type if isinstance(x, Tensor) else None for x in outputs]
        # For each saved tensor that is a result, its position: its history is the entry itself.
        self.saved_results: dict[int, int] = {}

    def backward(self, entry: Entry, gradients: list[Any]) -> list[Tensor | None]:
        unpacked = saved_tensors(entry)
        for slot, position in self.saved_results.items():
            unpacked[slot] = alias(unpacked[slot])
            unpacked[slot]._edge = output_edge(entry, position)
        for position, type in enumerate(self.result_types):
            if gradients[position] is None and type is not None and self.ctx._materializes:
                gradients[position] = functions["zeros"](type.shape, dtype=type.dtype, device=type.device)
        self.ctx._unpacked = tuple(unpacked)
        try:
            returned = self.function.backward(self.ctx, *gradients)
        finally:
            self.ctx._unpacked = None
        results = list(returned) if isinstance(returned, tuple) else [returned]
        if len(results) < self.input_count or any(x is not None for x in results[self.input_count :]):
            raise RuntimeError(
                f"function {self.name}Backward returned an incorrect number of gradients "
                f"(expected {self.input_count}, got {len(results)})"
            )
        return [
            self._fitted(results[position], position, type)
            for position, type in zip(self.needed, self.input_types)
        ]

    def _fitted(self, gradient: Any, position: int, type: Any) -> Tensor | None:
        if gradient is None:
            return None
        if not isinstance(gradient, Tensor):
            raise TypeError(f"function {self.name}Backward must return tensors or None")
        if gradient.shape != type.shape:
            if broadcast_shapes(gradient.shape, type.shape) != gradient.shape:
                raise RuntimeError(
                    f"function {self.name}Backward returned an invalid gradient at index {position}: "
                    f"got {list(gradient.shape)} but expected shape compatible with {list(type.shape)}"
                )
            gradient = gradient.sum_to_size(type.shape)
        fitted: Tensor = gradient.to(type.device, type.dtype)
        return fitted


@functools.lru_cache(256)
def _parameters(forward: Any) -> tuple[inspect.Parameter, ...]:
    return tuple(inspect.signature(forward).parameters.values())


def _by_position(
    function: type[Function], inputs: tuple[Any, ...], options: dict[str, Any]
) -> tuple[Any, ...]:
    """Put keywords in their places, since `backward` returns gradients by position.

    As in PyTorch, the defaults after the last argument are inputs only where there is a `setup_context`.
    """
    takes_ctx = function.setup_context is None
    for parameter in _parameters(function.forward)[takes_ctx + len(inputs) :]:
        if parameter.kind > parameter.POSITIONAL_OR_KEYWORD or (takes_ctx and not options):
            break
        inputs += (options.pop(parameter.name, parameter.default),)
        if inputs[-1] is parameter.empty:
            raise TypeError(f"{function.__name__}.apply is missing the argument {parameter.name!r}")
    if options:
        raise TypeError(f"{function.__name__}.apply got unexpected keyword arguments {list(options)}")
    return inputs


class Function:
    """Subclass this with static `forward` and `backward` methods, and call `apply`."""

    setup_context: Callable[..., None] | None = None
    # Without a `jvp`, tangents follow from `backward`. Without a `vmap`, all three methods run under it.
    jvp: Callable[..., Any] | None = None
    vmap: Callable[..., Any] | None = None
    generate_vmap_rule = False

    @staticmethod
    def forward(*arguments: Any, **options: Any) -> Any:
        raise NotImplementedError("a custom autograd.Function must implement forward")

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        raise NotImplementedError("a custom autograd.Function must implement backward to be differentiated")

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "vjp" in vars(cls):
            cls.backward = vars(cls)["vjp"]  # type: ignore[method-assign]

    @classmethod
    def apply(cls, *inputs: Any, **options: Any) -> Any:
        if options or cls.setup_context is not None:
            inputs = _by_position(cls, inputs, options)
        if modes.levels:
            from braze.autograd.transformed_functions import run_transformed

            return _tracked(cls, inputs, *run_transformed(cls, inputs))
        edges = [edge_of(x) if isinstance(x, Tensor) and modes.grad_enabled else None for x in inputs]
        ctx = FunctionCtx(tuple(edge is not None for edge in edges))
        return _tracked(cls, inputs, ctx, edges, run_forward(cls, ctx, inputs))


def run_forward(cls: type[Function], ctx: FunctionCtx, inputs: Sequence[Any]) -> Any:
    with no_grad():
        if cls.setup_context is None:
            return cls.forward(ctx, *inputs)
        returned = cls.forward(*inputs)
        cls.setup_context(ctx, tuple(inputs), returned)
        return returned


def _tracked(
    cls: type[Function], inputs: tuple[Any, ...], ctx: FunctionCtx, edges: list[Any], returned: Any
) -> Any:
    """Give a history to what `forward` has returned."""
    if not any(ctx.needs_input_grad):
        return returned
    outputs = list(returned) if isinstance(returned, tuple) else [returned]
    entry = Entry()
    entry.rule = rule = _Rule(cls, ctx, inputs, outputs)
    entry.edges = [edge for edge in edges if edge is not None]
    entry.rank, entry.hooks, entry.outputs = next_rank(), None, [None] * len(outputs)
    entry.saved, ctx._to_save = list(ctx._to_save), ()
    entry.versions = [None if tensor is None else tensor._counter.version for tensor in entry.saved]
    for position, output in enumerate(outputs):
        if not isinstance(output, Tensor) or not output.dtype.is_inexact:
            continue
        if any(output is tensor for tensor in ctx._constant):
            outputs[position] = alias(output)
            continue
        dirty = any(output is tensor for tensor in ctx._dirty)
        if dirty and type((output if output._base is None else output._base)._edge) is Leaf:
            raise RuntimeError("a leaf Variable that requires grad has been used in an in-place operation.")
        for slot, tensor in enumerate(entry.saved):
            if tensor is output and (dirty or not any(output is given for given in inputs)):
                entry.saved[slot], rule.saved_results[slot] = alias(output), position
        result = alias(output)
        result._edge = output_edge(entry, position)
        if dirty:
            track_write(output, result, True)
        else:
            outputs[position] = result
    ctx._dirty = ctx._constant = ()
    if entry.saved and modes.saved_hooks is not None:
        entry.saved = Packed(entry.saved, rule.name)
    return tuple(outputs) if isinstance(returned, tuple) else outputs[0]


def once_differentiable(backward: Callable[..., Any]) -> Callable[..., Any]:
    """Mark a `backward` whose own result cannot be differentiated."""

    def guarded(*arguments: Any) -> Any:
        if modes.grad_enabled and any(isinstance(x, Tensor) and x.requires_grad for x in arguments):
            raise RuntimeError(
                "trying to differentiate twice a function that was marked with @once_differentiable"
            )
        with no_grad():
            return backward(*arguments)

    return guarded
