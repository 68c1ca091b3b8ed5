"""Writes, which every alias of a tensor sees. They end here: the IR sees only pure values."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any
from weakref import ref

from braze import ir
from braze.core.recording import host_memory
from braze.core.recording.applying import edge_of, frozen, storage_call, track_only
from braze.core.recording.calls import Call
from braze.core.recording.partial_writes import PartialWrite
from braze.core.tensor.layout import Layout, coordinates_through, dense, read_through, write_through
from braze.core.tensor.levels import outermost
from braze.core.tensor.modes import modes
from braze.core.tensor.tape import Entry, Leaf, Output
from braze.core.tensor.tensors import Tensor, alias, from_node
from braze.ir import Index, Value, dtypes
from braze.ir.primitives.markers import unmarked
from braze.ir.value import Kind
from braze.runtime.bounded import remember
from braze.runtime.lazy import Node
from braze.runtime.realize import record

_write_calls: dict[Any, Call] = {}


def write_call(target: Layout, source: Layout, name: str) -> Call:
    """Return the call from a target's storage and a source to the new storage."""
    if (known := _write_calls.get((target, source))) is not None:
        return known

    def body(values: Sequence[Value], numbers: Sequence[Value], sizes: Sequence[Index]) -> list[Value]:
        return [write_through(values[0], values[1], target.bound(iter(numbers), iter(sizes)))]

    if target.device != source.device:
        raise RuntimeError(f"{name}: cannot write a tensor on {source.device} into one on {target.device}")
    starts = [dtypes.int64] * len(target.start_strides)
    try:
        call = Call(
            "write", ("write", target.family), body, [dense(target.root), source], starts, target.sizes
        )
    except RuntimeError as error:
        raise RuntimeError(f"{name}: {error}") from None
    remember(_write_calls, (target, source), call, 4096)
    return call


def _scattering_call(call: Call, target: Layout) -> Call:
    """Return a call that scatters into a view as one from the view's whole storage to the new storage."""
    count, own_count = len(call.body_number_types), len(call.body_sizes)

    def body(values: Sequence[Value], numbers: Sequence[Value], sizes: Sequence[Index]) -> list[Value]:
        root, steps = values[0], target.bound(iter(numbers[count:]), iter(sizes[own_count:]))
        view = read_through(root, steps)
        (result,) = call.run_body([view, *values[1:]], numbers[:count], sizes[:own_count])
        written, at = unmarked(result), coordinates_through(root, steps)
        if written.kind is not Kind.SCATTER or unmarked(written.operands[0]) is not view or not at:
            return [write_through(root, result, steps)]
        _, new, *indices = written.operands
        return [ir.scatter(root, new, [ir.gather(x, indices) for x in at], written.attributes["combine"])]

    number_types = call.body_number_types + (dtypes.int64,) * len(target.start_strides)
    layouts, family = (dense(target.root), *call.layouts[1:]), (call.body_family, "through", target.family)
    scattering = Call(call.name, family, body, layouts, number_types, call.body_sizes + target.sizes)
    return remember(_write_calls, (call, target), scattering, 4096)


def _written_through(target: Tensor, result: Tensor) -> Node | None:
    """Return a view's new storage, if `result` is that view with a few elements changed by one call."""
    node, layout = result._cell.node, target._layout
    call = node.signature
    if (
        not isinstance(call, Call)
        or call.written != 0
        or call.layouts[0] is not layout
        or node.operands[0] is not target._cell.node
        or result.dtype is not layout.dtype
    ):
        return None
    scattering = _write_calls.get((call, layout)) or _scattering_call(call, layout)
    written = record(
        scattering,
        (*node.operands[:1], *node.operands[1:]),
        node.numbers[len(target._starts) :] + target._starts,
    )
    if hasattr(node, "site"):
        written.site = node.site
    return written


def check_writable(target: Tensor, name: str) -> None:
    if target._layout.overlaps:
        raise RuntimeError(
            f"{name}: more than one element of the written-to tensor refers to a single memory location; "
            "clone() it first"
        )
    base = target if target._base is None else target._base
    if type(base._edge) is Leaf and modes.grad_enabled:
        what = "a leaf Variable" if base is target else "a view of a leaf Variable"
        raise RuntimeError(f"{name}: {what} that requires grad is being used in an in-place operation.")


def assign(target: Tensor, source: Tensor, name: str = "copy_", fresh: bool = False) -> None:
    """Write `source`, broadcast and cast, into `target`. `fresh` says that no one else holds the source."""
    check_writable(target, name)
    cell, layout = target._cell, target._layout
    if (cell.node is None or source._cell.node is None) and (level := outermost((target, source))):
        return level.assign(target, source, name)  # type: ignore[no-any-return]
    whole = source._layout is layout and not layout.steps
    if source._cell.node is None and host_memory.is_shared(source._cell):
        value = host_memory.private_copy(source)
    else:
        value = source
    if cell.node is None and (shared := host_memory.shared_memory(cell)) is not None:
        _assign_shared(target, shared, value, name)
    elif whole:
        if fresh:
            value._cell.node.previous = ref(cell.node)
        cell.node = value._cell.node
    else:
        if not (fresh and layout.steps and value is source and (node := _written_through(target, value))):
            if value._cell.node is cell.node and layout.steps:
                # A call that read the storage while it wrote would have to copy all of it.
                value = from_node(host_memory.dense_node(value), dense(value._layout.type))
            call = write_call(layout, value._layout, name)
            node = record(call, (cell.node, value._cell.node), value._starts + target._starts)
        node.previous = ref(cell.node)
        cell.node = node
    target._counter.version += 1
    if modes.grad_enabled:
        track_write(target, source, fresh and whole)


def _check_memory(shared: host_memory.SharedMemory, name: str) -> None:
    if not shared.writable:
        raise RuntimeError(f"{name}: the tensor lies in read-only memory; clone() it first")


def _assign_shared(target: Tensor, shared: host_memory.SharedMemory, source: Tensor, name: str) -> None:
    _check_memory(shared, name)
    if target._layout.device != "cpu" or target._layout.conjugated:
        call = write_call(target._layout, source._layout, name)
        operands = (host_memory.borrowed(target)._cell.node, source._cell.node)
        return host_memory.replace_shared(shared, record(call, operands, source._starts + target._starts))
    stand_in = host_memory.private_copy(target) if source._layout.type is not target._layout.type else None
    if stand_in is not None:
        assign(stand_in, alias(source), name)
    host_memory.write_shared(target, host_memory.dense_node(source if stand_in is None else stand_in))


def track_write(target: Tensor, source: Tensor, takes_over: bool) -> None:
    """Put a write on the tape. With `takes_over`, the source is a whole new value that nothing else holds."""
    base = target if target._base is None else target._base
    edge = edge_of(source)
    if (edge is None and base._edge is None) or not base.dtype.is_inexact:
        return
    old = base._edge
    if takes_over and base is target and isinstance(edge, (Entry, Output)):
        base._edge = edge
        # A gradient that reads the result must notice later writes to the target.
        entry = edge.entry if isinstance(edge, Output) else edge
        for position, saved in enumerate(entry.saved if type(entry.saved) is list else ()):
            if saved._cell is source._cell and saved is not source:
                saved._cell, saved._counter = target._cell, target._counter
                entry.versions[position] = target._counter.version
    else:
        call = storage_call("copy", base._layout, target._layout, dense(source._layout.type))
        track_only(call, (base, source), base._starts + target._starts, (base,))
    if base.retains_grad and old is not None and old.hooks is not None:
        old.hooks.pop("retain")
        base.retains_grad = False
        base.retain_grad()


def _private(argument: Any) -> Any:
    if isinstance(argument, (list, tuple)):
        return [_private(item) for item in argument]
    return frozen(argument) if isinstance(argument, Tensor) else argument


def _write_named_elements(
    function: Callable[..., Tensor], name: str, target: Tensor, *arguments: Any, **options: Any
) -> None:
    check_writable(target, name)
    if (shared := host_memory.shared_memory(target._cell)) is not None:
        _check_memory(shared, name)
    arguments, options = _private(arguments), {key: _private(value) for key, value in options.items()}
    given = [x for x in (target, *arguments, *options.values()) if isinstance(x, Tensor)]
    tracked = modes.grad_enabled and any(edge_of(x) is not None for x in given)
    # The tape may keep the old value, which must then be a copy.
    result = function(frozen(target) if tracked else host_memory.borrowed(target), *arguments, **options)
    check_result(target, result, name)
    write = PartialWrite(result._cell.node)
    if not tracked:
        del result  # Or the whole of it would be computed too.
    write.run(host_memory.read(target))
    target._counter.version += 1
    if tracked:
        track_write(target, result, False)


def _lies_in_shared_memory(tensor: Tensor) -> bool:
    layout = tensor._layout
    return layout.device == "cpu" and not layout.conjugated and host_memory.is_shared(tensor._cell)


def _may_be_tracked(target: Tensor, arguments: tuple[Any, ...], options: dict[str, Any]) -> bool:
    for x in (target, *arguments, *options.values()) if options else (target, *arguments):
        if type(x) is Tensor:
            if x._edge is not None or (x._base is not None and x._base._edge is not None):
                return True
        elif type(x) is not float and type(x) is not int:
            return True
    return False


def in_place(function: Callable[..., Tensor], name: str, partial: bool = False) -> Callable[..., Tensor]:
    """Return the form of `function` that writes its result into its first argument.

    A `partial` function is one call, which changes only the elements that a scatter or a mask names.
    """

    def method(self: Tensor, /, *arguments: Any, **options: Any) -> Tensor:
        cell = self._cell
        if partial and cell.node is None and _lies_in_shared_memory(self) and not modes.levels:
            _write_named_elements(function, name, self, *arguments, **options)
            return self
        if modes.grad_enabled and (_may_be_tracked(self, arguments, options) or modes.levels):
            # The tape may save the old value, or another view of it, so neither may be the cell itself.
            own = [frozen(x) if isinstance(x, Tensor) and x._cell is cell else x for x in arguments]
            result = function(frozen(self), *own, **options)
        else:
            result = function(self, *arguments, **options)
        if result._layout is not self._layout:
            check_result(self, result, name)
        elif self._edge is result._edge is None and self._base is None and not result._layout.steps:
            # What `assign` comes to for a whole tensor with no history.
            old, node = cell.node, result._cell.node
            if old is not None and node is not None:
                node.previous, cell.node = ref(old), node
                self._counter.version += 1
                return self
        assign(self, result, name, fresh=True)
        return self

    method.__name__ = method.__qualname__ = name
    method.__wrapped__ = function  # type: ignore[attr-defined]  # For its signature.
    method.__doc__ = f"The in-place form of `{name[:-1]}`."
    return method


def check_result(target: Tensor, result: Tensor, name: str) -> None:
    if result.shape != target.shape:
        raise RuntimeError(
            f"{name}: output with shape {list(target.shape)} "
            f"doesn't match the broadcast shape {list(result.shape)}"
        )
    if not dtypes.can_cast(result.dtype, target.dtype):
        raise RuntimeError(
            f"{name}: result type {result.dtype} can't be cast to the output type {target.dtype}"
        )


def write_out(out: Any, result: Any, name: str) -> Any:
    """Deliver a result through `out=`, resizing as PyTorch does."""
    if not isinstance(result, Tensor):
        if not isinstance(out, (tuple, list)) or len(out) != len(result):
            raise TypeError(f"{name}: out must be a tuple of {len(result)} tensors")
        items = [write_out(*pair, name) for pair in zip(out, result)]
        return type(result)(*items) if hasattr(result, "_fields") else tuple(items)
    if not isinstance(out, Tensor):
        raise TypeError(f"{name}: out must be a tensor, not {type(out).__name__}")
    if modes.grad_enabled and (edge_of(result) is not None or edge_of(out) is not None):
        raise RuntimeError(
            f"{name}: functions with out=... arguments don't support automatic differentiation, "
            "but one of the arguments requires grad."
        )
    if out.shape != result.shape:
        out.resize_(result.shape)
    check_result(out, result, name)
    assign(out, result, name)
    return out
