"""A level of `vmap`. Its tensors look like one sample, and hold the whole batch."""

from __future__ import annotations

import contextlib
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from braze.core.recording.applying import apply, edge_of, frozen
from braze.core.recording.calls import Call
from braze.core.recording.registry import functions
from braze.core.recording.writes import assign, write_call
from braze.core.tensor.constants import contiguous_format
from braze.core.tensor.layout import dense, dense_layout, read_through
from braze.core.tensor.levels import (
    Unbatchable,
    Wrapping,
    move,
    note_birth,
    outermost,
    running,
    wrap,
    wrapped_like,
)
from braze.core.tensor.modes import modes
from braze.core.tensor.nested import tensors_in, with_tensors
from braze.core.tensor.tensors import Cell, Tensor, from_node
from braze.core.transforms.taping import Transform, derived, whole
from braze.ir import Index, Value, dtypes
from braze.ir.passes.batch import batch


@dataclass
class Batched(Wrapping):
    """`inner` is the cell's storage for each sample or, unless it is `mapped`, for all of them."""

    level: Batch
    inner: Tensor
    mapped: bool = True

    def frozen(self, tensor: Tensor) -> Batched:
        return Batched(self.level, frozen(self.inner), self.mapped)

    def detached(self, tensor: Tensor) -> Tensor:
        result = wrapped_like(tensor, Batched(self.level, self.inner.detach(), self.mapped))
        result._counter = tensor._counter
        return result

    def beneath(self, tensor: Tensor) -> Tensor:
        if self.mapped:
            raise Unbatchable(
                self.level,
                "the function reads a mapped tensor's values, as item(), `if` and a boolean index do",
            )
        return self.level.opened(tensor)[0]

    def every_sample(self, tensor: Tensor) -> Tensor:
        return self.level.opened(tensor)[0]

    def described(self, tensor: Tensor, describe: Callable[..., str], notes: Sequence[str]) -> str:
        text = describe(self.level.opened(tensor)[0], *notes)
        if not self.mapped:
            return text
        number = 1 + sum(level.depth < self.level.depth for level in modes.levels)
        return f"BatchedTensor(lvl={number}, bdim=0, value=\n{textwrap.indent(text, '    ')}\n)"

    def remains(self) -> Cell:
        if self.mapped:
            raise RuntimeError("a tensor has escaped from a function under vmap, other than as its result")
        return self.inner.clone(memory_format=contiguous_format)._cell


class Batch(Transform):
    def __init__(self, size: int, randomness: str) -> None:
        self.size, self.randomness = size, randomness
        self.tracked = False  # Whether anything beneath has a history.

    def wrapped(self, inner: Tensor, mapped: bool = True) -> Tensor:
        """Return one sample of a tensor whose first dimension is the batch."""
        own = inner._layout
        result = from_node(None, dense_layout(own.type.shape[mapped:], own.dtype, own.device))
        result._cell.wrapped = Batched(self, inner, mapped)
        return result

    def opened(self, tensor: Tensor) -> tuple[Tensor, bool]:
        """Return what a tensor is beneath this level, and whether that has the batch."""
        if (own := self.own(tensor)) is None:
            return tensor, False
        layout = tensor._layout
        if not layout.steps:
            return own.inner, own.mapped
        if "dense" not in layout.views:
            layout.views["dense"] = Call(
                "contiguous", "contiguous", lambda values, *_: list(values), [layout]
            )
        return self._beneath(layout.views["dense"], [tensor], ())[0], own.mapped

    def spread(self, tensor: Tensor) -> Tensor:
        """Return every sample of a tensor."""
        inner, mapped = self.opened(tensor)
        return inner if mapped else inner.expand(self.size, *inner.shape)

    def outside(self) -> contextlib.AbstractContextManager[None]:
        """Run a block as if neither this level nor any later one had begun."""
        return running(level for level in modes.levels if level.depth < self.depth)

    def one_by_one(self, function: Callable[..., Any], arguments: Any, options: Any) -> Any:
        """Call an operation that has no side effects on each sample in turn."""
        given = tensors_in((arguments, options))
        if outermost(given) is not self or not self.size:
            raise Unbatchable(self, f"{function.__name__} reads the values of a mapped tensor")
        columns = [x.unbind() if mapped else [x] * self.size for x, mapped in map(self.opened, given)]
        with self.outside():
            calls = [with_tensors((arguments, options), row) for row in zip(*columns)]
            results = [function(*own, **named) for own, named in calls]
            stacks = [functions["stack"](own) for own in zip(*map(tensors_in, results))]
        return with_tensors(results[0], map(self.wrapped, stacks))

    def compute(self, call: Call, tensors: Sequence[Tensor], numbers: tuple[Any, ...]) -> list[Tensor]:
        inners = self._beneath(call, tensors, numbers)
        results = [
            self.wrapped(x, len(x._layout.shape) > len(own.shape)) for x, own in zip(inners, call.results)
        ]
        for result in results:
            note_birth(result)
        return results

    def _beneath(self, call: Call, tensors: Sequence[Tensor], numbers: tuple[Any, ...]) -> list[Tensor]:
        """A wrapped operand is passed as its whole storage, and the new call's body takes its view."""
        inners, variety = [], []
        for tensor in tensors:
            own = self.own(tensor)
            inners.append(tensor if own is None else own.inner)
            variety.append(own and (own.mapped, tensor._layout.family))
            numbers += () if own is None else tensor._starts
        layouts = (*[x._layout for x in inners],)
        results = apply(
            derived(call, tuple(variety), layouts, lambda: _batched(call, variety)), inners, numbers
        )
        self.tracked = self.tracked or any([x._edge is not None or x._cell.node is None for x in results])
        return results  # type: ignore[no-any-return]

    def store(self, target: Tensor, source: Tensor, name: str) -> None:
        own, given = self.own(target), self.own(source)
        fresh = getattr(target._counter, "born", -1) > self.depth
        if given is not None and given.mapped and not (fresh or (own is not None and own.mapped)):
            raise Unbatchable(self, f"{name} writes a mapped tensor into one that all samples share")
        own = own or self._adopt(target, fresh, name)
        call = write_call(target._layout, source._layout, name)
        (new,) = self._beneath(call, [whole(target), source], target._starts)
        if new.ndim <= own.inner.ndim:
            assign(own.inner, new, name, fresh=True)
        else:
            own.inner, own.mapped = new, True
        target._counter.version += 1

    def _adopt(self, target: Tensor, fresh: bool, name: str) -> Batched:
        """Wrap a tensor where it is. Its history moves beneath."""
        base = target if target._base is None else target._base
        if edge_of(base) is not None and (base._layout.steps or not fresh):
            raise Unbatchable(self, f"{name} writes into a tensor that has a history from outside")
        inner = from_node(None, dense(target._layout.root))
        move(target._cell, inner._cell)
        inner._edge, base._edge = base._edge, None
        if fresh:
            inner._counter.born = target._counter.born
        wrap(target._cell, own := Batched(self, inner, False))
        return own


def _batched(call: Call, variety: Sequence[Any]) -> tuple[Any, Any, Any]:
    opened = [layout for layout, own in zip(call.layouts, variety) if own]
    count, size_count, mapped = (
        len(call.body_number_types),
        len(call.body_sizes),
        [bool(x and x[0]) for x in variety],
    )

    def body(values: Sequence[Value], numbers: Sequence[Value], sizes: Sequence[Index]) -> list[Value]:
        def of_sample(samples: Sequence[Value]) -> list[Value]:
            starts, view_sizes = iter(numbers[count:]), iter(sizes[size_count:])
            inputs = [
                read_through(x, layout.bound(starts, view_sizes)) if own else x
                for x, layout, own in zip(samples, call.layouts, variety)
            ]
            return call.run_body(inputs, numbers[:count], sizes[:size_count])

        return batch(of_sample, values, mapped, False) if any(mapped) else of_sample(values)

    starts = (dtypes.int64,) * sum(len(layout.start_strides) for layout in opened)
    return body, call.body_number_types + starts, sum((layout.sizes for layout in opened), call.body_sizes)


def batch_levels() -> list[Batch]:
    return [level for level in modes.levels if isinstance(level, Batch) and level.size >= 0]
