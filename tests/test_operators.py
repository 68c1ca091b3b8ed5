"""Values, gradients, types and errors of the operators, against PyTorch."""

import ast
import itertools
from pathlib import Path

import pytest
import torch

import braze
from braze.core.tensor.nested import tensors_in
from braze.runtime.settings import counters
from tests import operator_table as table
from tests.operator_table import INPUTS
from tests.oracle import (
    DEVICE,
    DTYPES,
    Input,
    compare,
    compare_errors,
    expression,
    given,
    integers,
    name_of,
    uniform,
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.mark.parametrize("source", table.DIFFERENTIABLE)
def test_values_and_gradients(source):
    compare(*expression(source, INPUTS))


@pytest.mark.parametrize("source", table.TWICE_DIFFERENTIABLE)
def test_second_derivatives(source):
    compare(*expression(source, INPUTS), derivatives=2, tolerance=1e-4)


@pytest.mark.parametrize("source", table.VALUES_ONLY)
def test_values(source):
    compare(*expression(source, INPUTS), derivatives=0)


@pytest.mark.parametrize("source", table.ERRORS)
def test_errors(source):
    compare_errors(*expression(source, INPUTS))


@pytest.mark.parametrize("name", table.UNARY)
def test_unary_function_method_and_in_place_form(name):
    compare(lambda t, x: getattr(t, name)(x), uniform(19, low=-3, high=3))
    compare(lambda t, x: [getattr(x, name)(), getattr(x.clone(), name + "_")()], INPUTS["odd"], derivatives=0)


@pytest.mark.parametrize("name", table.PREDICATES)
def test_predicates_on_special_values(name):
    compare(
        lambda t, x, n: [getattr(x, name)(), getattr(t, name)(n)], INPUTS["odd"], INPUTS["n"], derivatives=0
    )


@pytest.mark.parametrize("name", table.BINARY)
def test_binary_gradients_with_broadcasting(name):
    compare(lambda t, a, b: getattr(t, name)(a, b), INPUTS["p"], uniform(5, low=0.3))


@pytest.mark.parametrize("name", table.BINARY + table.COMPARISONS)
def test_binary_on_all_pairs_of_special_values(name):
    # PyTorch's vectorised remainders overflow where the quotient does.
    values = [x for x in table.SPECIAL_VALUES if name not in ("fmod", "remainder") or abs(x) != 1e30]
    compare(lambda t, x: getattr(x[:, None], name)(x), given(values), derivatives=0)


@pytest.mark.parametrize("first", DTYPES)
def test_result_types_of_all_dtype_pairs(first):
    def result_types(t, device):
        def make(dtype, shape):
            return t.ones(shape, dtype=getattr(t, dtype), device=device)

        others = [make(second, shape) for second in DTYPES for shape in [(2,), ()]] + [True, 3, 2.5]
        pairs = list(itertools.product([make(first, (2,)), make(first, ())], others))
        functions = [t.add, t.mul, t.div, t.lt, t.copysign, lambda a, b: t.where(a > 0, a, b)]
        return [name_of(function(a, b).dtype) for function in functions for a, b in pairs]

    assert result_types(braze, DEVICE) == result_types(torch, "cpu")


@pytest.mark.parametrize("first", DTYPES)
def test_values_of_all_dtype_pairs(first):
    others = [integers(7, low=0, high=12, dtype=second, seed=1) for second in DTYPES]
    left = integers(7, low=0, high=100, dtype=first)
    compare(lambda t, a, *others: [a * b for b in others], left, *others, derivatives=0)


@pytest.mark.parametrize(
    "key",
    [1, (slice(None), slice(1, None, 2)), ([2, 0],), ([0, 2], [1, -1]), (..., [4]), INPUTS["mask"].data],
    ids=str,
)
def test_assignment(key):
    def assigned(t, x, value):
        result = x * 2
        result[key] = value
        result[key] += 1
        return result

    compare(assigned, INPUTS["x"], INPUTS["s"])


@pytest.mark.parametrize(
    "source",
    [
        "x.topk(2)",
        "x.max(1)",
        "x.median(1)",
        "x.logcumsumexp(1)",
        "x.quantile(0.3, 1)",
        "t.einsum('ij,kj', x, x)",
    ],
)
def test_sizes_that_change(source):
    for length in (3, 4, 6, 9, 17):
        compare(*expression(source, {"x": uniform(2, length)}))


def test_gcd_of_the_slowest_pair():
    compare(lambda t, a: a[0].gcd(a[1]), given([7540113804746346429, 4660046610375530309]), derivatives=0)


def test_variance_survives_a_large_mean():
    compare(lambda t, x: x.var(), Input(uniform(500).data + 1e4, "float32"), derivatives=0)


def test_unsupported_arguments_raise():
    with pytest.raises(NotImplementedError, match="sparse"):
        INPUTS["x"].on(braze).gather(0, INPUTS["at"].on(braze), sparse_grad=True)


def test_the_list_of_host_steps_is_fixed():
    names = set()
    for path in Path(braze.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Call) and ast.unparse(node.func) in ("ir.host", "per_matrix", "batched"):
                names |= {node.args[0].value} if isinstance(node.args[0], ast.Constant) else set()
    factorizations = "cholesky eig eigh geqrf ldl_factor ldl_solve lu_factor qr solve_triangular svd"
    assert names == set(factorizations.split())


def test_no_rows_use_the_host():
    for source in table.DIFFERENTIABLE + table.VALUES_ONLY + [f"x.{name}()" for name in table.UNARY]:
        function, *inputs = expression(source, INPUTS)
        tensors = [x.on(braze) for x in inputs]
        before = counters.host_calls
        for result in tensors_in(function(braze, *tensors)):
            result.tolist()
        # Complex matrices are factorized by LAPACK at any size.
        assert counters.host_calls - before == (source == "z[:, :3].det()"), source
