"""Trade time for memory: drop what a function saved for its gradient, and run it again when needed."""

from __future__ import annotations

import contextlib
import contextvars
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from braze.amp.autocast_mode import restored
from braze.compat.spellings import extend
from braze.core.backward.engine import check_version, saved_tensors
from braze.core.recording.applying import edge_of
from braze.core.recording.packing import Enough, Hooks, Packed, using
from braze.core.tensor.modes import enable_grad, modes, no_grad
from braze.core.tensor.nested import tensors_in
from braze.core.tensor.tape import Entry, next_rank, output_edge
from braze.core.tensor.tensors import Tensor, alias
from braze.ops.random import generators
from braze.runtime.realize import settle

_early_stop: contextvars.ContextVar[bool | None] = contextvars.ContextVar("early_stop", default=None)


class CheckpointError(RuntimeError):
    """The second run of a function did not do what the first did."""


@contextlib.contextmanager
def set_checkpoint_early_stop(enable: bool) -> Iterator[None]:
    """Override `early_stop` for the checkpoints made in the block."""
    token = _early_stop.set(enable)
    try:
        yield
    finally:
        _early_stop.reset(token)


def noop_context_fn() -> tuple[Any, Any]:
    """Return two contexts that do nothing."""
    return contextlib.nullcontext(), contextlib.nullcontext()


class _Rerun:
    """What it takes to run a function a second time just as the first. `entry` saves its tensor arguments."""

    name = "CheckpointFunction"

    def __init__(
        self, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any], draws: bool
    ) -> None:
        self.function, self.kwargs, self.autocast = function, kwargs, modes.autocast
        self.places = [place for place, argument in enumerate(args) if isinstance(argument, Tensor)]
        self.others = [None if isinstance(argument, Tensor) else argument for argument in args]
        gpus = {str(x.device) for x in tensors_in((args, kwargs)) if x.device.type == "cuda"}
        self.random_states = generators.states_of(["cpu", *gpus] if draws else [])

    def entry(self, args: Sequence[Any]) -> Entry:
        entry, tensors = Entry(), [args[place] for place in self.places]
        entry.rule, entry.rank, entry.hooks = self, next_rank(), None
        entry.edges = [edge for tensor in tensors if (edge := edge_of(tensor)) is not None]
        entry.saved = tensors if modes.saved_hooks is None else Packed(tensors, self.name)
        entry.versions = [tensor._version for tensor in tensors]
        return entry

    def again(self, entry: Entry, context: contextlib.AbstractContextManager[Any]) -> Any:
        args = list(self.others)
        for place, tensor in zip(self.places, saved_tensors(entry)):
            args[place] = tensor
        with enable_grad(), restored(self.autocast), generators.forked(self.random_states), context:
            generators.set_states(self.random_states)
            return self.function(*args, **self.kwargs)


class _Region:
    """The tape keeps its shape, but holds only the number of each tensor that the function saves."""

    def __init__(self, inputs: Entry, context: Any, early_stop: bool, checks: bool) -> None:
        self.inputs, self.context, self.early_stop, self.checks = inputs, context, early_stop, checks
        self.descriptions: list[tuple[str, Any]] = []
        self.recomputed: dict[int, tuple[Tensor, int]] = {}

    def drop(self, tensor: Tensor, name: str) -> int:
        self.descriptions.append((name, tensor._layout.type))
        return len(self.descriptions) - 1

    def take(self, number: int) -> Tensor:
        if number not in self.recomputed:
            self._recompute()
        tensor, version = self.recomputed.pop(number)
        check_version(tensor, version, self.descriptions[number][0])
        return tensor

    def _recompute(self) -> None:
        seen: list[tuple[str, Any]] = []
        kept: list[tuple[Tensor, int]] = []

        def keep(tensor: Tensor, name: str) -> Tensor:
            if len(seen) < len(self.descriptions):
                seen.append((name, tensor._layout.type))
                kept.append((alias(tensor), tensor._version))
            if self.early_stop and len(seen) == len(self.descriptions):
                raise Enough
            return tensor

        @contextlib.contextmanager
        def keeping() -> Iterator[None]:
            with contextlib.suppress(Enough), using(Hooks(keep, lambda tensor: tensor)), self.context:
                yield

        self.inputs.rule.again(self.inputs, keeping())
        if len(seen) < len(self.descriptions) or (self.checks and seen != self.descriptions):
            first, second = (
                ", ".join(f"{name}: {type.dtype} {list(type.shape)}" for name, type in run) or "nothing"
                for run in (self.descriptions, seen)
            )
            raise CheckpointError(f"checkpoint: the function saved {first} at first, but {second} now")
        self.recomputed = dict(enumerate(kept))
        kept.clear()


class _Reentrant(_Rerun):
    """The function is one entry on the tape, which passes its gradients to the results of the second run."""

    finds_edges = True

    def first(self, args: Sequence[Any]) -> Any:
        self.input_count = len(args)
        self.needed = [place for place in self.places if edge_of(args[place]) is not None]
        with no_grad():
            returned = self.function(*args)
        if not self.needed:
            warnings.warn("None of the inputs have requires_grad=True. Gradients will be None", stacklevel=3)
            return returned
        outputs = list(returned) if isinstance(returned, tuple) else [returned]
        entry = self.entry(args)
        self.result_count, entry.outputs = len(outputs), [None] * len(outputs)
        for position, output in enumerate(outputs):
            if isinstance(output, Tensor) and output.dtype.is_inexact:
                outputs[position] = alias(output)
                outputs[position]._edge = output_edge(entry, position)
        return tuple(outputs) if isinstance(returned, tuple) else outputs[0]

    def backward(self, entry: Entry, gradients: list[Tensor | None]) -> list[Tensor | None]:
        returned = self.again(entry, contextlib.nullcontext())
        outputs = returned if isinstance(returned, tuple) else [returned]
        flowing = [
            (edge, gradient)
            for output, gradient in zip(outputs, gradients)
            if gradient is not None and (edge := edge_of(output)) is not None
        ]
        entry.edges = [edge for edge, _ in flowing]
        return [gradient for _, gradient in flowing]


def checkpoint(
    function: Callable[..., Any],
    *args: Any,
    use_reentrant: bool | None = None,
    preserve_rng_state: bool = True,
    context_fn: Callable[[], Any] | None = noop_context_fn,
    determinism_check: str = "default",
    debug: bool = False,
    early_stop: bool = True,
    **kwargs: Any,
) -> Any:
    """Return `function(*args, **kwargs)`, keeping none of its intermediates for the backward pass.

    With `use_reentrant`, the first run is under `no_grad`, and only tensors that are the result or in its
    tuple get a history. It is on unless it is False or there are keyword arguments for the function.
    """
    if debug:
        raise NotImplementedError("checkpoint: debug is not supported")
    if determinism_check not in ("default", "none"):
        raise ValueError(f"checkpoint: determinism_check is 'default' or 'none', not {determinism_check!r}")
    contexts = context_fn not in (None, noop_context_fn)
    if use_reentrant and contexts:
        raise ValueError("checkpoint: context_fn needs use_reentrant=False")
    if not modes.grad_enabled:
        return function(*args, **kwargs)
    if use_reentrant is not False and not (kwargs or contexts):
        result = _Reentrant(function, args, kwargs, preserve_rng_state).first(args)
    else:
        first_context, second_context = (context_fn or noop_context_fn)()
        inputs = _Rerun(function, args, kwargs, preserve_rng_state).entry(args)
        stops = early_stop if (override := _early_stop.get()) is None else override
        region = _Region(inputs, second_context, stops, determinism_check == "default")
        with using(Hooks(region.drop, region.take)), first_context:
            result = function(*args, **kwargs)
    # In one graph with its second run, the first would be merged with it and its values kept after all.
    settle()
    return result


def checkpoint_sequential(
    functions: Any,
    segments: int,
    input: Any,
    use_reentrant: bool | None = None,
    preserve_rng_state: bool = True,
) -> Any:
    """Run layers in order, checkpointing each segment but the last."""

    def through(layers: Sequence[Callable[[Any], Any]], value: Any) -> Any:
        for layer in layers:
            value = layer(value)
        return value

    layers = list(functions)
    length = len(layers) // segments
    for segment in range(segments - 1):
        part = layers[segment * length : (segment + 1) * length]
        input = checkpoint(
            through, part, input, use_reentrant=use_reentrant, preserve_rng_state=preserve_rng_state
        )
    return through(layers[(segments - 1) * length :], input)


extend(__name__)
