"""Properties of the index simplifier and the memory planner, against brute force."""

import itertools
import math
import operator

from hypothesis import given, settings
from hypothesis import strategies as st

from braze.ir import symbolic
from braze.ir.passes.plan_memory import pack
from braze.ir.symbolic import Axis, Scope, Symbol

seeded = settings(max_examples=200, derandomize=True, database=None, deadline=None)

# An expression is a tree of (operation, left, right) over names and integers.
OPERATIONS = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
}
SIZES = st.sampled_from(
    [2, 3, 4, 6, 12, "m", "n", ("*", "m", "n"), ("*", "m", 2), ("+", "n", 1), ("-", "m", 1)]
)


def grown(trees):
    scaled = st.tuples(st.just("*"), trees, SIZES | st.integers(-4, 12))
    return (
        st.tuples(st.sampled_from(["+", "+", "-"]), scaled | trees, trees)
        | st.tuples(st.sampled_from(["//", "%"]), trees, SIZES)
        | st.tuples(st.sampled_from(["min", "max"]), trees, trees)
    )


INDICES = st.recursive(st.sampled_from(["i", "j", "i", "j", "m", "n", 1, -3, 5]), grown, max_leaves=8)
SIZE_EXPRESSIONS = st.recursive(st.sampled_from(["m", "n", 1, -3, 5]), grown, max_leaves=5)
EVERY_SIZE = [{"m": m, "n": n} for m in (2, 3, 5) for n in (2, 3, 4)]


def value(tree, names, extremes=(min, max)):
    if not isinstance(tree, tuple):
        return names.get(tree, tree)
    operation = (OPERATIONS | dict(zip(("min", "max"), extremes)))[tree[0]]
    return operation(value(tree[1], names, extremes), value(tree[2], names, extremes))


def simplified(tree, names):
    return value(tree, names, (symbolic.minimum, symbolic.maximum))


def symbols(scope, m=3, n=4):
    return {"m": Symbol("m", scope, m).index, "n": Symbol("n", scope, n).index}


@seeded
@given(INDICES, SIZES, SIZES)
def test_an_index_keeps_its_value_and_its_bounds(tree, rows, columns):
    names = symbols(scope := Scope())
    names |= {
        name: Axis(name, simplified(extent, names)).index for name, extent in zip("ij", (rows, columns))
    }
    index = simplified(tree, names)
    least, upper = symbolic.least(index), symbolic.upper(index)
    assert not scope.guards
    for sizes in EVERY_SIZE:
        for i, j in itertools.product(range(value(rows, sizes)), range(value(columns, sizes))):
            point = sizes | {"i": i, "j": j}
            expected = value(tree, point)
            assert symbolic.evaluate(index, point) == expected
            assert least is None or least <= expected
            assert upper is None or expected <= symbolic.evaluate(upper, sizes)


@seeded
@given(st.lists(SIZES, min_size=1, max_size=4))
def test_splitting_an_offset_and_joining_it_cancels(extents):
    names = symbols(Scope())
    shape = tuple(simplified(extent, names) for extent in extents)
    offset = Axis("i", symbolic.product(shape)).index
    assert symbolic.same(symbolic.ravel(symbolic.unravel(offset, shape), shape), offset)
    axes = [Axis(f"a{dim}", extent).index for dim, extent in enumerate(shape)]
    again = symbolic.unravel(symbolic.ravel(axes, shape), shape)
    point = {"m": 3, "n": 4} | {
        f"a{dim}": value(extent, {"m": 3, "n": 4}) - 1 for dim, extent in enumerate(extents)
    }
    assert [symbolic.evaluate(x, point) for x in again] == [symbolic.evaluate(x, point) for x in axes]


@seeded
@given(SIZE_EXPRESSIONS, SIZE_EXPRESSIONS, st.sampled_from([operator.eq, operator.lt, operator.ge]))
def test_a_comparison_holds_wherever_its_guards_do(left, right, compare):
    names = symbols(scope := Scope())
    answer = compare(simplified(left, names), simplified(right, names))
    fitting = [sizes for sizes in EVERY_SIZE if all(eval(guard, dict(sizes)) for guard in scope.guards)]
    assert scope.hints in fitting
    assert all(compare(value(left, sizes), value(right, sizes)) == answer for sizes in fitting)


@seeded
@given(SIZE_EXPRESSIONS, st.sampled_from([1, "m", "n", "batch"]))
def test_a_solved_equality_agrees_with_the_sizes_at_hand(tree, factor):
    names = symbols(scope := Scope()) | {"batch": Symbol("batch", scope, 9).index}
    equality = simplified(("*", factor, ("-", tree, value(tree, scope.hints))), names)
    if solved := symbolic.solve(equality):
        assert symbolic.evaluate(solved[1], scope.hints) == scope.hints[solved[0]]


@seeded
@given(st.lists(st.tuples(st.integers(0, 12), st.integers(0, 5), st.integers(0, 9)), max_size=25))
def test_buffers_that_live_together_never_overlap(lives):
    spans = [(first, first + length, size) for first, length, size in lives]
    offsets, total = pack(spans)
    for step in range(18):
        live = [
            range(at, at + size) for at, (first, last, size) in zip(offsets, spans) if first <= step <= last
        ]
        used = list(itertools.chain(*live))
        assert len(set(used)) == len(used)
        assert all(0 <= byte < total for byte in used)
    assert total <= math.fsum(size for _, _, size in spans)
