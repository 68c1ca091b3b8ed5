"""Trade time for memory: drop what a function saved for its gradient, and run it again when that is needed.

The tape keeps its shape, so hooks, `autograd.grad` and higher derivatives work as they do without this.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from braze import generators
from braze.amp.autocast_mode import restored
from braze.autograd.engine import check_version
from braze.autograd.history import history
from braze.autograd.tape import Entry, next_rank
from braze.modes import enable_grad, modes
from braze.runtime.realize import settle
from braze.tensors import Tensor
from braze.utils.nested import tensors_in


class CheckpointError(RuntimeError):
    """The second run of a function did not do what the first did."""


def _recorded(run: Callable[[], Any]) -> tuple[Any, list[Entry]]:
    """Return a function's result, and in order the tape entries behind it that saved something."""
    boundary = next_rank()
    result = run()
    entries = [edge for edge in history(tensors_in(result), boundary) if type(edge) is Entry and edge.saved]
    return result, sorted(entries, key=lambda entry: entry.rank)


class _Region:
    """What it takes to run a function a second time just as the first."""

    def __init__(self, run: Callable[[], Any], inputs: list[Tensor], preserve_rng_state: bool) -> None:
        self.run, self.autocast = run, modes.autocast
        self.inputs = [(tensor, tensor._version) for tensor in inputs]
        gpus = {str(x.device) for x in inputs if x.device.type == "cuda"}
        self.random_states = generators.states_of(["cpu", *gpus] if preserve_rng_state else [])
        self.names: list[str] = []
        self.twins: dict[int, Entry] = {}

    def take(self, position: int) -> Entry:
        if position not in self.twins:
            for tensor, version in self.inputs:
                check_version(tensor, version, "checkpoint")
            with enable_grad(), restored(self.autocast), generators.forked(self.random_states):
                generators.set_states(self.random_states)
                entries = _recorded(self.run)[1]
            if (names := [entry.rule.name for entry in entries]) != self.names:
                raise CheckpointError(f"checkpoint: the function ran {self.names} at first, but {names} now")
            self.twins = dict(enumerate(entries))
        return self.twins.pop(position)


class _Dropped:
    """Stands in for an entry's list of saved tensors."""

    def __init__(self, region: _Region, position: int, versions: list[int]) -> None:
        self.region, self.position, self.versions = region, position, versions
        self.tensors: list[Tensor] | None = None

    def __iter__(self) -> Iterator[Tensor]:
        if self.tensors is None:
            twin = self.region.take(self.position)
            self.tensors = list(twin.saved)
            self.versions[:] = twin.versions
        return iter(self.tensors)


def checkpoint(
    function: Callable[..., Any],
    *args: Any,
    use_reentrant: bool | None = None,
    preserve_rng_state: bool = True,
    context_fn: Callable[[], Any] | None = None,
    determinism_check: str = "default",
    debug: bool = False,
    early_stop: bool = True,
    **kwargs: Any,
) -> Any:
    """Return `function(*args, **kwargs)`. Both settings of `use_reentrant` behave as PyTorch's False does."""
    if context_fn is not None or debug:
        raise NotImplementedError("checkpoint: context_fn and debug are not supported")
    run = functools.partial(function, *args, **kwargs)
    if not modes.grad_enabled:
        return run()
    region = _Region(run, tensors_in((args, kwargs)), preserve_rng_state)
    result, entries = _recorded(run)
    region.names = [entry.rule.name for entry in entries]
    for position, entry in enumerate(entries):
        entry.saved = _Dropped(region, position, entry.versions)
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
        input = checkpoint(through, part, input, preserve_rng_state=preserve_rng_state)
    return through(layers[(segments - 1) * length :], input)
