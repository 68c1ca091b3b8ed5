"""The Tensor: a storage cell that views share, a layout, and a place on the autograd tape.

Operations are attached to the class by the registry, from the one place that defines each.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, overload

from braze.core.tensor.devices import device
from braze.core.tensor.layout import Layout
from braze.core.tensor.size import Size
from braze.ir import dtypes
from braze.runtime.lazy import Node

if TYPE_CHECKING:
    from braze.core.tensor.members import Members
    from braze.core.tensor.tape import Edge
else:
    Members = object  # Its stub tells type checkers what the registry attaches.


class Cell:
    """Storage. A write points it at a new pure value. `node` is None while it is `shared` or `wrapped`."""

    __slots__ = ("born", "node", "shared", "version", "wrapped")
    born: int  # Set only under a transform: see `levels`.
    wrapped: Any
    node: Any
    shared: Any  # A `host_memory.SharedMemory`.
    version: int


class Tensor(Members):
    """An array of numbers of one dtype on one device, which is computed when its values are needed."""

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
        """The extent of each dimension."""
        return self._layout.shape

    @property
    def dtype(self) -> dtypes.dtype:
        """The type of the elements."""
        return self._layout.dtype

    @property
    def device(self) -> device:
        """Where the elements are."""
        return device(self._layout.device)

    @property
    def ndim(self) -> int:
        """The number of dimensions."""
        return len(self._layout.shape)

    @property
    def _version(self) -> int:
        return self._counter.version

    @property
    def _cdata(self) -> int:
        return id(self)

    def dim(self) -> int:
        """Count the dimensions."""
        return len(self._layout.shape)

    def numel(self) -> int:
        """Count the elements."""
        return self._layout.numel

    @overload
    def size(self, dim: None = None) -> Size: ...
    @overload
    def size(self, dim: int) -> int: ...
    def size(self, dim: int | None = None) -> Any:
        """Return the shape, or one dimension's extent."""
        return self._layout.shape if dim is None else _along(self._layout.type.shape, dim)

    @overload
    def stride(self, dim: None = None) -> tuple[int, ...]: ...
    @overload
    def stride(self, dim: int) -> int: ...
    def stride(self, dim: int | None = None) -> Any:
        """Return how many elements apart neighbours lie, along each dimension or along one."""
        return self._layout.strides if dim is None else _along(self._layout.strides, dim)

    def storage_offset(self) -> int:
        """Return the first element's position in the storage."""
        return self._layout.offset(self._starts)

    def __len__(self) -> int:
        if not self._layout.shape:
            raise TypeError("len() of a 0-d tensor")
        return self._layout.type.shape[0]

    __hash__ = object.__hash__

    if TYPE_CHECKING:

        def __init__(self, *arguments: Any, **options: Any) -> None: ...
        def __setattr__(self, name: str, value: Any) -> None: ...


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
