"""Writes LLVM IR as text, with operators on registers. It is several times quicker than `llvmlite.ir`."""

from __future__ import annotations

import contextlib
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias, Union

import numpy as np
from numpy.typing import NDArray

from braze.backends.llvm.target import Target

Operand: TypeAlias = Union["Register", int, float]

FLOATS = {"float": "f32", "double": "f64"}
BYTES = {"i8": 1, "i16": 2, "i32": 4, "i64": 8, "float": 4, "double": 8, "ptr": 8}


def type_text(element: str, width: int) -> str:
    return element if width == 1 else f"<{width} x {element}>"


def _binary(
    integer: str, floating: str = "", reflected: bool = False
) -> Callable[[Register, Operand], Register]:
    def method(self: Register, other: Operand) -> Register:
        name = floating if self.element in FLOATS else integer
        return self.builder.binary(name, *((other, self) if reflected else (self, other)))

    return method


def _comparison(integer: str, floating: str) -> Callable[[Register, Operand], Register]:
    def method(self: Register, other: Operand) -> Register:
        return self.builder.compare(floating if self.element in FLOATS else integer, self, other)

    return method


class Register:
    """A scalar or a vector. Operators treat integers as signed, and broadcast scalars and numbers."""

    __slots__ = ("builder", "element", "name", "width")

    def __init__(self, builder: Builder, name: str, element: str, width: int = 1) -> None:
        self.builder = builder
        self.name = name
        self.element = element
        self.width = width

    @property
    def type(self) -> str:
        return type_text(self.element, self.width)

    @property
    def suffix(self) -> str:
        """The type as the names of intrinsics spell it."""
        return (f"v{self.width}" if self.width > 1 else "") + FLOATS.get(self.element, self.element)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def to(self, instruction: str, element: str) -> Register:
        return self.builder.emit(
            f"{instruction} {self} to {type_text(element, self.width)}", element, self.width
        )

    def __neg__(self) -> Register:
        return (
            self.builder.emit(f"fneg {self}", self.element, self.width)
            if self.element in FLOATS
            else 0 - self
        )

    __add__, __radd__ = _binary("add", "fadd"), _binary("add", "fadd", True)
    __sub__, __rsub__ = _binary("sub", "fsub"), _binary("sub", "fsub", True)
    __mul__, __rmul__ = _binary("mul", "fmul"), _binary("mul", "fmul", True)
    __truediv__ = _binary("", "fdiv")
    __floordiv__, __mod__ = _binary("udiv"), _binary("urem")  # For counts, which are never negative.
    __and__, __or__, __xor__ = _binary("and"), _binary("or"), _binary("xor")
    __lshift__, __rshift__ = _binary("shl"), _binary("ashr")
    __lt__, __le__ = _comparison("slt", "olt"), _comparison("sle", "ole")
    __gt__, __ge__ = _comparison("sgt", "ogt"), _comparison("sge", "oge")
    equals, differs = _comparison("eq", "oeq"), _comparison("ne", "une")


def _unaligned(pointer: Register) -> Register:
    """Return a pointer as an argument of a masked intrinsic, with the attribute that gives its alignment."""
    return Register(pointer.builder, f"align 1 {pointer.name}", pointer.element, pointer.width)


class Variable:
    """A value that changes in a loop. The one pass that braze runs moves it into a register."""

    def __init__(self, initial: Register) -> None:
        self.builder, self.element, self.width = initial.builder, initial.element, initial.width
        self.slot = self.builder.stack(initial.type)
        self.set(initial)

    def get(self) -> Register:
        return self.builder.emit(
            f"load {type_text(self.element, self.width)}, {self.slot}", self.element, self.width
        )

    def set(self, value: Register) -> None:
        self.builder.line(f"store {self.builder.splat(value, self.width)}, {self.slot}")


class Builder:
    """One module."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.functions: list[str] = []
        self.declarations: dict[str, str] = {}
        self.lines: list[str] = []
        self.entry: list[str] = []
        self.count = 0
        self.block = ""

    def text(self) -> str:
        # Without these LLVM splits 512-bit vectors in two on processors that it tunes for 256.
        bits = 8 * self.target.vector_bytes
        attributes = (
            f'attributes #0 = {{ nounwind "min-legal-vector-width"="{bits}" "prefer-vector-width"="{bits}" }}'
        )
        return "\n".join(
            [*self.functions, *filter(None, self.declarations.values()), attributes, "!0 = !{i32 1}", ""]
        )

    @contextlib.contextmanager
    def function(self, name: str, result: str, parameters: Sequence[str]) -> Iterator[list[Register]]:
        """Define a function. One that has a result ends with its own `ret`."""
        self.lines, self.entry, self.block = [], [], "entry"
        self.declarations[name] = ""
        arguments = [
            Register(self, f"%argument{position}", element) for position, element in enumerate(parameters)
        ]
        yield arguments
        head = f"define {result} @{name}({', '.join(map(str, arguments))}) #0 {{\nentry:"
        self.functions.append(
            "\n".join([head, *self.entry, *self.lines, "  ret void\n}" if result == "void" else "}"])
        )

    def line(self, text: str) -> None:
        self.lines.append("  " + text)

    def fresh(self, prefix: str) -> str:
        self.count += 1
        return f"{prefix}{self.count}"

    def emit(self, text: str, element: str, width: int = 1) -> Register:
        name = self.fresh("%v")
        self.lines.append(f"  {name} = {text}")
        return Register(self, name, element, width)

    def stack(self, type: str) -> Register:
        name = self.fresh("%slot")
        self.entry.append(f"  {name} = alloca {type}")
        return Register(self, name, "ptr")

    def constant(self, value: float, element: str, width: int = 1) -> Register:
        if element in FLOATS:
            exact = float(np.float32(value)) if element == "float" else float(value)
            literal = "0x" + struct.pack(">d", exact).hex()
        else:
            bits = int(element[1:])
            literal = str((int(value) + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1))
        return Register(self, literal if width == 1 else f"splat ({element} {literal})", element, width)

    def table(self, values: NDArray[Any]) -> Register:
        """Return the address of constant data."""
        name, text = self.fresh("@table"), "\\" + values.tobytes().hex("\\")
        self.declarations[name] = f'{name} = private constant [{values.nbytes} x i8] c"{text}", align 64'
        return Register(self, name, "ptr")

    def hidden(self, truth: bool) -> Register:
        """Return a constant that LLVM cannot see through. It is read once, as the function starts."""
        name = f"%hidden{truth}"
        if (slot := f"  {name}.slot = alloca i1") not in self.entry:
            self.entry += [
                slot,
                f"  store volatile i1 {int(truth)}, ptr {name}.slot",
                f"  {name} = load volatile i1, ptr {name}.slot",
            ]
        return Register(self, name, "i1")

    def integer(self, value: Operand) -> Register:
        return value if isinstance(value, Register) else self.constant(value, "i64")

    def sequence(self, values: Sequence[int], element: str) -> Register:
        return Register(
            self, "<" + ", ".join(f"{element} {value}" for value in values) + ">", element, len(values)
        )

    def splat(self, value: Register, width: int) -> Register:
        if value.width == width:
            return value
        if value.name[0] != "%":
            return Register(self, f"splat ({value})", value.element, width)
        type = type_text(value.element, width)
        first = self.emit(f"insertelement {type} poison, {value}, i32 0", value.element, width)
        return self.emit(
            f"shufflevector {first}, {type} poison, <{width} x i32> zeroinitializer", value.element, width
        )

    def shuffle(self, first: Register, second: Register, lanes: Sequence[int]) -> Register:
        if len(lanes) == 1:
            return self.emit(f"extractelement {first}, i32 {lanes[0]}", first.element)
        return self.emit(
            f"shufflevector {first}, {second}, {self.sequence(lanes, 'i32')}", first.element, len(lanes)
        )

    def alike(self, *operands: Operand, width: int = 1) -> list[Register]:
        registers = [operand for operand in operands if isinstance(operand, Register)]
        element = registers[0].element if registers else "i64"
        width = max([width, *(register.width for register in registers)])
        return [
            self.splat(x, width) if isinstance(x, Register) else self.constant(x, element, width)
            for x in operands
        ]

    def binary(self, instruction: str, first: Operand, second: Operand) -> Register:
        a, b = self.alike(first, second)
        return self.emit(f"{instruction} {a}, {b.name}", a.element, a.width)

    def compare(self, predicate: str, first: Operand, second: Operand) -> Register:
        a, b = self.alike(first, second)
        return self.emit(
            f"{'fcmp' if a.element in FLOATS else 'icmp'} {predicate} {a}, {b.name}", "i1", a.width
        )

    def select(self, condition: Register, first: Operand, second: Operand) -> Register:
        a, b = self.alike(first, second, width=condition.width)
        return self.emit(f"select {self.splat(condition, a.width)}, {a}, {b}", a.element, a.width)

    def call(self, name: str, result: str, arguments: Sequence[Operand], width: int = 1) -> Register:
        registers = [self.integer(argument) for argument in arguments]
        type = type_text(result, width)
        if name[0] != "%":
            self.declarations.setdefault(
                name, f"declare {type} @{name}({', '.join(x.type for x in registers)})"
            )
        text = f"call {type} {name if name[0] == '%' else '@' + name}({', '.join(map(str, registers))})"
        if result != "void":
            return self.emit(text, result, width)
        self.line(text)
        return Register(self, "", "void")

    def intrinsic(self, name: str, *operands: Operand) -> Register:
        """Call an intrinsic whose operands and result all have one type."""
        registers = self.alike(*operands)
        return self.call(
            f"llvm.{name}.{registers[0].suffix}", registers[0].element, registers, registers[0].width
        )

    def fma(self, first: Operand, second: Operand, addend: Operand) -> Register:
        return self.intrinsic("fma" if self.target.has_fma else "fmuladd", first, second, addend)

    def minimum(self, first: Operand, second: Operand) -> Register:
        return self.intrinsic("smin", first, second)

    def at(self, pointer: Register, element: str, offset: Operand) -> Register:
        offset = self.integer(offset)
        return self.emit(
            f"getelementptr {element}, {pointer}, {offset}", "ptr", max(pointer.width, offset.width)
        )

    def unravel(self, offset: Register, extents: Sequence[Operand]) -> list[Register]:
        coordinates = []
        for extent in reversed(extents[1:]):
            coordinates.append(offset % extent)
            offset = offset // extent
        return [offset, *reversed(coordinates)][: len(extents)]

    def lanes_below(self, count: Operand, width: int) -> Register:
        return self.sequence(range(width), "i32") < self.minimum(count, width).to("trunc", "i32")

    def load(self, pointer: Register, element: str, width: int = 1, mask: Register | None = None) -> Register:
        """Load neighbours, or gather if `pointer` is a vector. Lanes that `mask` leaves out read as zero."""
        if mask is None and pointer.width == 1:
            return self.emit(f"load {type_text(element, width)}, {pointer}, align 1", element, width)
        if width == 1:
            assert mask is not None
            zero = Variable(self.constant(0, element))
            return self.load(self.select(mask, pointer, zero.slot), element)
        zeros = self.constant(0, element, width)
        name = f"gather.{zeros.suffix}.v{width}p0" if pointer.width > 1 else f"load.{zeros.suffix}.p0"
        lanes = self.splat(mask or self.constant(1, "i1"), width)
        before_avx512 = self.target.is_x86 and self.target.vector_bytes < 64
        if before_avx512 and pointer.width == 1 and BYTES[element] >= 4:
            # If LLVM finds out late that the mask of a `vmaskmov` is constant, it loads unwanted lanes or
            # aborts. An `xor` hides every lane from it; an `and` would leave the false ones known.
            lanes = lanes ^ self.hidden(False)
        return self.call(f"llvm.masked.{name}", element, [_unaligned(pointer), lanes, zeros], width)

    def store(self, value: Operand, pointer: Register, mask: Register | None = None) -> None:
        value = self.integer(value)
        if mask is None and pointer.width == 1:
            self.line(f"store {value}, {pointer}, align 1")
            return
        name = f"scatter.{value.suffix}.v{value.width}p0" if pointer.width > 1 else f"store.{value.suffix}.p0"
        lanes = self.splat(mask or self.constant(1, "i1"), value.width)
        if mask is not None and value.element in ("i8", "i16", "i32"):
            # LLVM merges a `trunc` into the store. If it then sees that the mask has one lane, it stores
            # that lane at its former width, past the element. So the mask is kept from being a constant.
            lanes = lanes & self.hidden(True)
        self.call(f"llvm.masked.{name}", "void", [value, _unaligned(pointer), lanes])

    def read(self, array: Register, element: str, offset: Operand) -> Register:
        return self.load(self.at(array, element, offset), element)

    def write(self, array: Register, offset: Operand, value: Operand) -> None:
        value = self.integer(value)
        self.store(value, self.at(array, value.element, offset))

    def prefetch(self, pointer: Register, locality: int = 3) -> None:
        flags = [self.constant(flag, "i32") for flag in (0, locality, 1)]
        self.call("llvm.prefetch.p0", "void", [pointer, *flags])

    def label(self, name: str) -> None:
        self.lines.append(f"{name}:")
        self.block = name

    def branch(self, condition: Register, taken: str, otherwise: str) -> None:
        self.line(f"br {condition}, label %{taken}, label %{otherwise}")

    def jump(self, name: str) -> None:
        self.line(f"br label %{name}")

    @contextlib.contextmanager
    def when(self, condition: Register) -> Iterator[None]:
        taken, after = self.fresh("then"), self.fresh("after")
        self.branch(condition, taken, after)
        self.label(taken)
        yield
        self.jump(after)
        self.label(after)

    @contextlib.contextmanager
    def loop(self, start: Operand, stop: Operand, step: Operand = 1) -> Iterator[Register]:
        if (
            isinstance(start, int)
            and isinstance(stop, int)
            and isinstance(step, int)
            and 0 < stop - start <= step
        ):
            yield self.integer(start)
            return
        body, after, counter = (
            self.fresh("loop"),
            self.fresh("after"),
            Register(self, self.fresh("%i"), "i64"),
        )
        start, before = self.integer(start), self.block
        self.branch(start < stop, body, after)
        self.label(body)
        phi, lines = len(self.lines), self.lines
        lines.append("")
        yield counter
        following = self.binary("add nsw", counter, step)
        lines[phi] = (
            f"  {counter.name} = phi i64 [{start.name}, %{before}], [{following.name}, %{self.block}]"
        )
        self.branch(following < stop, body, after)
        self.label(after)

    @contextlib.contextmanager
    def forever(self) -> Iterator[Callable[[Register], None]]:
        """Repeat until the function that this yields is given a true condition."""
        body, after = self.fresh("repeat"), self.fresh("after")

        def leave_if(condition: Register) -> None:
            rest = self.fresh("rest")
            self.branch(condition, after, rest)
            self.label(rest)

        self.jump(body)
        self.label(body)
        yield leave_if
        self.jump(body)
        self.label(after)

    def vectors(
        self, count: Operand, width: int, unroll: int = 1
    ) -> Iterator[list[tuple[Register, Register | None]]]:
        """Cover `count` elements. Each loop yields the offset and mask of every vector in a turn."""
        if not isinstance(count, Register):
            bulk: Operand = int(count) // (width * unroll) * (width * unroll)
        else:
            bulk = count & -(width * unroll)
        if bulk != 0:
            with self.loop(0, bulk, width * unroll) as offset:
                yield [(offset + copy * width if copy else offset, None) for copy in range(unroll)]
        if width * unroll > 1 and (isinstance(count, Register) or bulk != count):
            whole = width == 1 or (not isinstance(count, Register) and count % width == 0)
            with self.loop(bulk, count, width) as offset:
                yield [(offset, None if whole else self.lanes_below(count - offset, width))]
