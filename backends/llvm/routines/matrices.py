"""Factorizations of small matrices, one after another, with vectors along their rows."""

from __future__ import annotations

from braze.backends.llvm.builder import BYTES, Builder, Operand, Register, Variable


class _Matrix:
    """The matrix at `position` of a batch."""

    def __init__(self, batch: Register, element: str, position: Register, rows: Register, columns: Register):
        self.builder, self.element, self.size, self.columns = batch.builder, element, rows * columns, columns
        self.start = self.builder.at(batch, element, position * self.size)
        self.lanes = self.builder.target.vector_bytes // BYTES[element]

    def at(self, row: Operand, column: Operand) -> Register:
        return self.builder.at(self.start, self.element, self.columns * row + column)

    def __getitem__(self, place: tuple[Operand, Operand]) -> Register:
        return self.builder.load(self.at(*place), self.element)

    def __setitem__(self, place: tuple[Operand, Operand], value: Register) -> None:
        self.builder.store(value, self.at(*place))

    def copy(self, source: _Matrix) -> None:
        with self.builder.loop(0, self.size) as at:
            self[0, at] = source[0, at]

    def subtract(self, row: Register, factor: Register, other: Register, first: Operand) -> None:
        """Take `factor` times another row from a row, from the column `first` on."""
        builder = self.builder
        whole = first + ((self.columns - first) & -self.lanes)
        # A masked store would keep the next load of the same few elements waiting.
        for start, end, width in ((first, whole, self.lanes), (whole, self.columns, 1)):
            with builder.loop(start, end, width) as column:
                own, given = (builder.load(self.at(x, column), self.element, width) for x in (row, other))
                builder.store(builder.fma(-factor, given, own), self.at(row, column))


def lu_factor(builder: Builder, name: str, element: str) -> None:
    with builder.function(name, "void", ["ptr"] * 4 + ["i64"] * 4 + ["ptr"]) as arguments:
        given, factors, pivots, infos, rows, columns, begin, end, _ = arguments
        rank = builder.minimum(rows, columns)
        with builder.loop(begin, end) as position:
            a, info = _Matrix(factors, element, position, rows, columns), Variable(builder.integer(0))
            a.copy(_Matrix(given, element, position, rows, columns))
            with builder.loop(0, rank) as k:
                chosen, largest = Variable(k), Variable(builder.intrinsic("fabs", a[k, k]))
                with builder.loop(k + 1, rows) as row:
                    larger = (size := builder.intrinsic("fabs", a[row, k])) > largest.get()
                    chosen.set(builder.select(larger, row, chosen.get()))
                    largest.set(builder.select(larger, size, largest.get()))
                builder.write(pivots, position * rank + k, ((other := chosen.get()) + 1).to("trunc", "i32"))
                with builder.when(other.differs(k)), builder.loop(0, columns) as column:
                    a[k, column], a[other, column] = a[other, column], a[k, column]
                singular = (pivot := a[k, k]).equals(0)
                info.set(builder.select(singular & info.get().equals(0), k + 1, info.get()))
                with builder.loop(k + 1, rows) as row:
                    a[row, k] = factor = a[row, k] / builder.select(singular, 1.0, pivot)
                    a.subtract(row, factor, k, k + 1)
            builder.write(infos, position, info.get().to("trunc", "i32"))


def cholesky(builder: Builder, name: str, element: str) -> None:
    """As in LAPACK, a failure leaves the offending value on the diagonal, and the later columns as given."""
    with builder.function(name, "void", ["ptr"] * 3 + ["i64"] * 4 + ["ptr"]) as arguments:
        given, factors, infos, size, _, begin, end, _ = arguments
        with builder.loop(begin, end) as position:
            a, source = (_Matrix(x, element, position, size, size) for x in (factors, given))
            info = Variable(builder.integer(0))
            with builder.loop(0, size) as row, builder.loop(0, size) as column:
                a[row, column] = builder.select(column <= row, source[row, column], 0.0)

            def reduced(row: Register, k: Register) -> Register:
                total = Variable(a[row, k])
                with builder.loop(0, k) as column:
                    total.set(builder.fma(-a[row, column], a[k, column], total.get()))
                return total.get()

            with builder.loop(0, size) as k, builder.when(info.get().equals(0)):
                positive = (square := reduced(k, k)) > 0
                a[k, k] = root = builder.select(positive, builder.intrinsic("sqrt", square), square)
                info.set(builder.select(positive, 0, k + 1))
                with builder.when(positive), builder.loop(k + 1, size) as row:
                    a[row, k] = reduced(row, k) / root
            builder.write(infos, position, info.get().to("trunc", "i32"))


def substitute(builder: Builder, name: str, element: str) -> None:
    with builder.function(name, "void", ["ptr"] * 3 + ["i64"] * 6 + ["ptr"]) as arguments:
        triangles, given, results, size, columns, upper, unit, begin, end, _ = arguments
        with builder.loop(begin, end) as position:
            a, x = (
                _Matrix(triangles, element, position, size, size),
                _Matrix(results, element, position, size, columns),
            )
            x.copy(_Matrix(given, element, position, size, columns))
            with builder.loop(0, size) as turn:
                row = builder.select(upper.differs(0), size - 1 - turn, turn)
                first = builder.select(upper.differs(0), row + 1, 0)
                with builder.loop(first, first + turn) as known:
                    x.subtract(row, a[row, known], known, builder.integer(0))
                with builder.when(unit.equals(0)), builder.loop(0, columns) as column:
                    x[row, column] = x[row, column] / a[row, row]


def swap_rows(builder: Builder, name: str, element: str) -> None:
    with builder.function(name, "void", ["ptr"] * 2 + ["i64"] * 4 + ["ptr"]) as arguments:
        swaps, results, count, rows, begin, end, _ = arguments
        with builder.loop(begin, end) as position:
            order = _Matrix(results, "i64", position, builder.integer(1), rows)
            with builder.loop(0, rows) as row:
                order[0, row] = row
            with builder.loop(0, count) as row:
                other = builder.read(swaps, "i64", position * count + row)
                order[0, row], order[0, other] = order[0, other], order[0, row]
