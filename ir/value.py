"""Primitives, and the values that applying them builds."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias, Union

import braze.ir as ir
from braze.ir import dtypes
from braze.ir.symbolic import Index, Shape, product

Operand: TypeAlias = Union["Value", Index, float, complex, bool]
Dims: TypeAlias = int | Sequence[int] | None
GradientRule: TypeAlias = Callable[..., Sequence[Union["Value", None]]]


class Kind(enum.Enum):
    """What passes need to know of a primitive."""

    SOURCE = enum.auto()  # No operands: parameters, constants, iota.
    ELEMENTWISE = enum.auto()
    VIEW = enum.auto()  # A map on indices.
    GATHER = enum.auto()
    PAD = enum.auto()
    CONCAT = enum.auto()
    UPDATE = enum.auto()
    SCATTER = enum.auto()
    REDUCE = enum.auto()
    SCAN = enum.auto()
    MATMUL = enum.auto()
    CONVOLUTION = enum.auto()  # Expanded into matrix products ahead of lowering.
    MIX = enum.auto()  # One kernel writes several slices of it: sums of the same few, or complex parts.
    FOURIER = enum.auto()  # Of complex values, so it is gone with them.
    ATTENTION = enum.auto()
    SCORES = enum.auto()  # Exists only within an attention kernel, a tile at a time.
    HOST = enum.auto()
    ROUTINE = (
        enum.auto()
    )  # A step of its own over whole buffers, like a sort or a loop, which a backend supplies.
    CHECK = enum.auto()
    MARKER = enum.auto()  # Structure that is gone before lowering.


class Primitive:
    """One operation: its kind, its meaning in NumPy and its derivative.

    `reference(node, *arrays)` computes it. `rule(grad, node, *operands)` returns a gradient or None for
    each operand. A view also has `locate(node, coordinates, *starts)`, its map on indices.
    """

    _by_name: dict[str, Primitive] = {}
    arity = 1  # Of an elementwise one.

    def __init__(self, name: str, kind: Kind, reference: Callable[..., Any] | None = None, cost: int = 0):
        assert name not in self._by_name, f"two primitives are named {name}"
        self._by_name[name] = self
        self.name = name
        self.kind = kind
        self.reference = reference
        self.cost = cost  # Roughly the vector instructions per element.
        self.rule: GradientRule | None = None
        self.locate: Callable[..., Sequence[Index]] | None = None

    @staticmethod
    def named(name: str) -> Primitive:
        return Primitive._by_name[name]

    @staticmethod
    def find(name: str) -> Primitive | None:
        return Primitive._by_name.get(name)

    def gradient(self, rule: GradientRule) -> GradientRule:
        self.rule = rule
        return rule

    def __repr__(self) -> str:
        return self.name


def _operator(name: str, reflected: bool = False) -> Callable[[Value, Operand], Value]:
    def method(self: Value, other: Operand) -> Value:
        result: Value = getattr(ir, name)(*((other, self) if reflected else (self, other)))
        return result

    return method


class Value:
    """The result of a primitive. Operators broadcast and promote as PyTorch's do.

    `==` is identity, so that values can be graph nodes; use `ir.eq` for elements. A `weak` value
    stands for a Python number, which yields to tensors in promotion. A primitive with several results
    gives one value whose `results` attribute lists their types, read through `pick`. Its `lineage`
    is None unless `provenance` is following it through the passes. Only a `Graph` changes a value.
    """

    __slots__ = ("attributes", "dtype", "kind", "lineage", "operands", "primitive", "shape", "weak")

    def __init__(
        self,
        primitive: Primitive,
        operands: Sequence[Value],
        shape: Sequence[Index],
        dtype: dtypes.dtype,
        /,
        **attributes: Any,
    ) -> None:
        self.primitive = primitive
        self.kind = primitive.kind
        self.operands = tuple(operands)
        self.shape: Shape = tuple(shape)
        self.dtype = dtype
        self.attributes = attributes
        self.weak = False
        self.lineage: Any = None

    def with_operands(self, operands: Sequence[Value]) -> Value:
        return self if tuple(operands) == self.operands else self.twin(operands)

    def twin(self, operands: Sequence[Value]) -> Value:
        twin = Value(self.primitive, operands, self.shape, self.dtype, **self.attributes)
        twin.lineage = self.lineage
        return twin

    def __repr__(self) -> str:
        return f"<{self.primitive.name}: {self.dtype.name}{list(self.shape)}>"

    def __bool__(self) -> bool:
        raise TypeError("a traced value has no truth value: its elements are not known yet")

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def numel(self) -> Index:
        return product(self.shape)

    def to(self, dtype: dtypes.dtype | None) -> Value:
        return self if dtype is None else ir.cast(self, dtype)

    def widened(self) -> Value:
        """Return the value in the type that arithmetic on it runs in."""
        return self.to(dtypes.computed_in(self.dtype))

    def reshape(self, shape: Sequence[Index]) -> Value:
        return ir.reshape(self, shape)

    def permute(self, order: Sequence[int]) -> Value:
        return ir.permute(self, order)

    def expand(self, shape: Sequence[Index]) -> Value:
        return ir.expand(self, shape)

    def transpose(self, first: int, second: int) -> Value:
        order = list(range(self.ndim))
        order[first], order[second] = order[second], order[first]
        return self.permute(order)

    def movedim(self, source: int, destination: int) -> Value:
        order = list(range(self.ndim))
        order.insert(destination % self.ndim, order.pop(source))
        return self.permute(order)

    @property
    def mT(self) -> Value:
        return self.transpose(-2, -1)

    @property
    def mH(self) -> Value:
        return ir.conj(self.mT)

    def unsqueeze(self, dim: int) -> Value:
        dim = ir.wrap_dim(dim, self.ndim + 1)
        return self.reshape((*self.shape[:dim], 1, *self.shape[dim:]))

    def squeeze(self, dim: int) -> Value:
        dim = ir.wrap_dim(dim, self.ndim)
        return self.reshape(self.shape[:dim] + self.shape[dim + 1 :])

    def narrow(self, dim: int, start: Value | Index, length: Index, step: int = 1) -> Value:
        return ir.narrow(self, ir.wrap_dim(dim, self.ndim), start, length, step)

    def select(self, dim: int, position: Value | Index) -> Value:
        return self.narrow(dim, position, 1).squeeze(dim)

    def sum(self, dims: Dims = None, keepdim: bool = False) -> Value:
        return ir.reduce("sum", self, dims, keepdim)

    def amax(self, dims: Dims = None, keepdim: bool = False) -> Value:
        return ir.reduce("max", self, dims, keepdim)

    def amin(self, dims: Dims = None, keepdim: bool = False) -> Value:
        return ir.reduce("min", self, dims, keepdim)

    def mean(self, dims: Dims = None, keepdim: bool = False) -> Value:
        count = product(self.shape[dim] for dim in ir.wrap_dims(dims, self.ndim))
        return (self.widened().sum(dims, keepdim) / count).to(self.dtype)

    def __neg__(self) -> Value:
        return ir.neg(self)

    def __invert__(self) -> Value:
        return ir.bitwise_not(self)

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", True)
    __and__, __rand__ = _operator("bitwise_and"), _operator("bitwise_and", True)
    __or__, __ror__ = _operator("bitwise_or"), _operator("bitwise_or", True)
    __xor__ = _operator("bitwise_xor")
    __lt__, __gt__ = _operator("lt"), _operator("lt", True)
    __le__, __ge__ = _operator("le"), _operator("le", True)
    __matmul__ = _operator("matmul")


def in_order(roots: Iterable[Value], stop: Callable[[Value], bool] | None = None) -> list[Value]:
    """Return all that `roots` depend on, operands first, not looking behind values that `stop` accepts."""
    order: list[Value] = []
    expanded: dict[Value, bool] = {}
    stack = list(roots)[::-1]
    while stack:
        node = stack[-1]
        if node not in expanded:
            expanded[node] = False
            if stop is None or not stop(node):
                for operand in reversed(node.operands):
                    if operand not in expanded:
                        stack.append(operand)
        elif not expanded[stack.pop()]:
            expanded[node] = True
            order.append(node)
    return order
