"""The Tensor: a storage cell that views share, a layout, and a place on the autograd tape.

Operations are attached to the class by `braze.registry`, from the one place that defines each.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from braze.devices import device
from braze.ir import dtypes
from braze.layout import Layout
from braze.runtime.lazy import Node
from braze.size import Size

if TYPE_CHECKING:
    from braze.autograd.tape import Edge
    from braze.sharing import SharedMemory


class Cell:
    """Storage. A write points it at a new pure value. `node` is None while its memory is `shared`."""

    __slots__ = ("node", "shared", "version")
    node: Any
    shared: SharedMemory
    version: int


class Tensor:
    __slots__ = (
        "__dict__",
        "__weakref__",
        "_base",
        "_base_edge",
        "_cell",
        "_counter",
        "_edge",
        "_layout",
        "_starts",
    )
    __module__ = "braze"
    __array_priority__ = 1000

    _cell: Cell
    _counter: Cell  # Counts writes. It is `_cell`, except for `.data`.
    _layout: Layout
    _starts: tuple[int, ...]  # The run-time numbers of the layout's steps.
    _edge: Edge | None  # Where gradients go. A view's may be stale: read it through `edge_of`.
    _base: Tensor | None  # The tensor that this is a view of.
    _base_edge: Edge | None  # The base's edge when `_edge` was made.
    _grad: Tensor | None = None
    retains_grad = False
    _is_parameter = False

    @property
    def shape(self) -> Size:
        return self._layout.shape

    @property
    def dtype(self) -> dtypes.dtype:
        return self._layout.dtype

    @property
    def device(self) -> device:
        return device(self._layout.device)

    @property
    def ndim(self) -> int:
        return len(self._layout.shape)

    @property
    def _version(self) -> int:
        return self._counter.version

    def dim(self) -> int:
        return len(self._layout.shape)

    def numel(self) -> int:
        return self._layout.numel

    def size(self, dim: int | None = None) -> Any:
        return self._layout.shape if dim is None else _along(self._layout.type.shape, dim)

    def stride(self, dim: int | None = None) -> Any:
        return self._layout.strides if dim is None else _along(self._layout.strides, dim)

    def storage_offset(self) -> int:
        return self._layout.offset(self._starts)

    def __len__(self) -> int:
        if not self._layout.shape:
            raise TypeError("len() of a 0-d tensor")
        return self._layout.type.shape[0]

    __hash__ = object.__hash__

    if TYPE_CHECKING:

        def __init__(self, *arguments: Any, **options: Any) -> None: ...
        def __getattr__(self, name: str) -> Any: ...
        def __setattr__(self, name: str, value: Any) -> None: ...
        def __eq__(self, other: object) -> Any: ...
        def __ne__(self, other: object) -> Any: ...

        Method = Callable[..., Any]
        __add__: Method
        __radd__: Method
        __sub__: Method
        __rsub__: Method
        __mul__: Method
        __rmul__: Method
        __truediv__: Method
        __rtruediv__: Method
        __floordiv__: Method
        __mod__: Method
        __pow__: Method
        __rpow__: Method
        __matmul__: Method
        __and__: Method
        __or__: Method
        __xor__: Method
        __lt__: Method
        __le__: Method
        __gt__: Method
        __ge__: Method
        __neg__: Method
        __invert__: Method
        __getitem__: Method
        __setitem__: Method
        __iter__: Method
        __int__: Method
        __float__: Method
        __index__: Method


def _along(values: tuple[int, ...], dim: int) -> int:
    if not -len(values) <= dim < len(values):
        raise IndexError(f"Dimension out of range: {dim} for a tensor of {len(values)} dimensions")
    return values[dim]


_new = object.__new__


def from_node(node: Node | None, layout: Layout) -> Tensor:
    """Return a tensor with storage of its own."""
    cell = Cell()
    cell.node = node
    cell.version = 0
    tensor = _new(Tensor)
    tensor._cell = tensor._counter = cell
    tensor._layout = layout
    tensor._starts = ()
    tensor._edge = tensor._base = None
    return tensor


def alias(source: Tensor, cls: type[Tensor] = Tensor) -> Any:
    """Return a tensor of class `cls` with the same storage, layout and version counter, and no history."""
    tensor = _new(cls)
    tensor._cell = source._cell
    tensor._counter = source._counter
    tensor._layout = source._layout
    tensor._starts = source._starts
    tensor._edge = tensor._base = None
    return tensor


def rebind(tensor: Tensor, source: Tensor) -> None:
    """Point `tensor` at the storage and layout of `source`, keeping its history and version counter."""
    tensor._cell, tensor._layout, tensor._starts = source._cell, source._layout, source._starts
    tensor._base = None
    # The old counter may be the old cell, which would keep the old value alive.
    version, tensor._counter = tensor._counter.version, Cell()
    tensor._counter.version = version
