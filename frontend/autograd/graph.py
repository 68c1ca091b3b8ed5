"""Look at the tape, hook its steps, and control how it keeps the tensors that gradients read."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from braze.autograd.inspection import GradientEdge as GradientEdge
from braze.autograd.inspection import Node as Node
from braze.autograd.inspection import get_gradient_edge as get_gradient_edge
from braze.core.backward import engine
from braze.core.recording.applying import edge_of
from braze.core.recording.packing import Hooks
from braze.core.tensor.modes import modes
from braze.core.tensor.tape import Edge, parents_of
from braze.core.tensor.tensors import Tensor
from braze.utils.hooks import RemovableHandle

_mutation = threading.local()


class saved_tensors_hooks:
    """Keep `pack_hook(tensor)` for each tensor saved in the block, and read it through `unpack_hook`."""

    def __init__(self, pack_hook: Callable[[Tensor], Any], unpack_hook: Callable[[Any], Tensor]) -> None:
        self.pack_hook, self.unpack_hook = pack_hook, unpack_hook
        self._outer: list[Hooks | None] = []

    def __enter__(self) -> None:
        if modes.saved_hooks_refusal is not None:
            raise RuntimeError(modes.saved_hooks_refusal)
        self._outer.append(modes.saved_hooks)
        modes.saved_hooks = Hooks(lambda tensor, _: self.pack_hook(tensor), self.unpack_hook)

    def __exit__(self, *exception: object) -> None:
        modes.saved_hooks = self._outer.pop()


class save_on_cpu(saved_tensors_hooks):
    """Keep the tensors saved in the block in host memory until the backward pass."""

    def __init__(self, pin_memory: bool = False, device_type: str = "cuda") -> None:
        def pack(tensor: Tensor) -> Tensor:
            if tensor.device.type == "cpu":
                return tensor
            # A pending copy would keep the original alive.
            copy: Tensor = tensor.cpu().realize()
            return copy.pin_memory() if pin_memory and tensor.device.type == device_type else copy

        super().__init__(pack, lambda tensor: tensor)  # Unpacking moves a tensor back to its device.


@contextlib.contextmanager
def disable_saved_tensors_hooks(error_message: str) -> Iterator[None]:
    """Raise this message if hooks for saved tensors are in use, or are set in the block."""
    if modes.saved_hooks is not None:
        raise RuntimeError(error_message)
    outer, modes.saved_hooks_refusal = modes.saved_hooks_refusal, error_message
    try:
        yield
    finally:
        modes.saved_hooks_refusal = outer


def increment_version(tensor: Tensor | Iterable[Tensor]) -> None:
    """Tell autograd of a write that it could not see."""
    for written in [tensor] if isinstance(tensor, Tensor) else tensor:
        written._counter.version += 1


@contextlib.contextmanager
def allow_mutation_on_saved_tensors() -> Iterator[None]:
    """Let tensors that are saved in the block be written to. Gradients read the values that they had."""
    if getattr(_mutation, "allowed", False):
        raise RuntimeError("allow_mutation_on_saved_tensors contexts cannot be nested")
    _mutation.allowed = True
    try:
        with saved_tensors_hooks(lambda tensor: tensor.clone(), lambda tensor: tensor):
            yield
    finally:
        _mutation.allowed = False


class _Handles(RemovableHandle):
    def __init__(self, handles: Sequence[RemovableHandle]) -> None:
        self.handles = tuple(handles)

    def remove(self) -> None:
        for handle in self.handles:
            handle.remove()


def _reached(roots: Sequence[Edge], wanted: set[Edge] | None) -> set[Edge]:
    """Return the edges whose hooks a backward pass runs."""
    found, stack = set[Edge](), list(roots)
    while stack:
        if (edge := stack.pop()) not in found:
            found.add(edge)
            stack += parents_of(edge)
    return found if wanted is None else found - (engine._dead_ends(roots, wanted) - wanted)


def register_multi_grad_hook(
    tensors: Sequence[Tensor], fn: Callable[[Any], None], *, mode: str = "all"
) -> RemovableHandle:
    """Call `fn` once in each backward pass: on "all" these tensors' gradients, or on "any" that comes first.

    With "all" it gets a list, which has None for each tensor that the pass does not reach.
    """
    if mode not in ("all", "any"):
        raise ValueError(f"Expects mode to be one of ('all', 'any') but got {mode}")
    if mode == "any":
        tensors = [tensor for tensor in tensors if tensor.requires_grad]
    # A rank names an edge, which must not be held by its own hook.
    key, ranks = object(), [getattr(edge_of(tensor), "rank", None) for tensor in tensors]

    def finish(arrived: dict[int, Tensor], awaited: set[int]) -> None:
        if arrived:
            gradients = [arrived.pop(position, None) for position in range(len(ranks))]
            fn(gradients)

    def hook(position: int, gradient: Tensor) -> None:
        roots, wanted, at_end = engine.running_pass()
        if mode == "any":
            if key not in at_end:
                at_end[key] = lambda: None
                fn(gradient)
            return
        if key not in at_end:
            reached = {edge.rank for edge in _reached(roots, wanted)}
            # A step may give no gradient after all, and then the rest are reported when the pass ends.
            at_end[key] = functools.partial(finish, {}, {at for at, x in enumerate(ranks) if x in reached})
        arrived, awaited = at_end[key].args
        arrived[position] = gradient
        if awaited <= arrived.keys():
            at_end[key]()

    return _Handles([x.register_hook(functools.partial(hook, at)) for at, x in enumerate(tensors)])


def set_warn_on_accumulate_grad_stream_mismatch(enabled: bool) -> None:
    """Do nothing: braze adds up gradients on the stream that computes them, so it has no such warning."""
