"""Linear algebra against PyTorch. Vectors that are defined up to sign are compared by magnitude."""

import numpy as np
import pytest

import braze
from tests.oracle import Input, compare, compare_errors, expression, given, rows, uniform


def double(*shape):
    return uniform(*shape, dtype="float64")


SQUARES = double(2, 4, 4).data
INPUTS = {
    "a": double(2, 4, 4),
    "tall": double(2, 5, 3),
    "wide": double(3, 5),
    "b": double(4, 2),
    "v": double(4),
    "tau": double(2, 3),
    "spd": Input(SQUARES @ SQUARES.swapaxes(1, 2) + np.eye(4), "float64"),
    "singular": given([[1.0, 2.0], [2.0, 4.0]], "float64"),
    "single": Input(SQUARES[0] + 4 * np.eye(4), "float32"),
    "none": double(0, 3, 3),
    "empty": double(0, 0),
}


@pytest.mark.parametrize(
    "source",
    rows("""
    a.inverse(); single.inverse(); t.linalg.inv_ex(a); a.det()
    a.slogdet(); spd.logdet(); singular.det().detach()
    t.linalg.solve(a, b); t.linalg.solve(a, v)
    t.linalg.solve(a, wide[:, :4], left=False)
    t.linalg.tensorsolve(a[0], v)
    t.linalg.solve_triangular(a, b, upper=True); t.triangular_solve(b, a, False, True, True).solution
    t.linalg.lu(a); t.linalg.lu(tall); t.linalg.lu_factor(wide)
    t.linalg.lu_solve(*t.linalg.lu_factor(a), b, adjoint=True)
    t.linalg.cholesky(spd); t.linalg.cholesky(spd, upper=True); b.cholesky_solve(t.linalg.cholesky(spd))
    t.linalg.cholesky(spd).cholesky_inverse(); t.linalg.cholesky_ex(-spd).info
    t.linalg.ldl_solve(*t.linalg.ldl_factor((a + a.mT).detach()), b.detach())
    [x.abs() for x in t.linalg.qr(tall)]; [x.abs() for x in t.linalg.qr(wide)]; t.geqrf(tall.detach())
    t.linalg.householder_product(tall, tau); t.ormqr(tall, tau, tall.mT, False, True)
    [x.abs() for x in t.linalg.eigh(spd)]; t.linalg.eigvalsh(a, 'U'); t.linalg.svdvals(wide)
    [x.abs() for x in t.linalg.svd(tall, False)]
    [x.abs() for x in wide.svd()]; t.linalg.pinv(tall)
    wide.pinverse()
    t.linalg.pinv(spd, hermitian=True); t.linalg.matrix_rank(singular); t.linalg.matrix_rank(a, atol=1.0)
    t.linalg.lstsq(a[0, :, :2], v).solution; t.linalg.lstsq(a[0, :, :2].detach(), b.detach(), driver='gelsd')
    t.linalg.norm(a); t.linalg.norm(wide, 2)
    t.linalg.norm(a, 1, (2, 0), True); t.linalg.norm(v, -inf)
    wide.norm('nuc')
    t.linalg.matrix_norm(a, inf); t.linalg.vector_norm(a, 0.5, (0, 1))
    t.linalg.cond(a); t.linalg.cond(a.detach(), 1)
    a.matrix_power(5); a.matrix_power(-2); a.matrix_power(0).detach(); a.matrix_exp(); (a / 100).matrix_exp()
    t.linalg.multi_dot([v, a[0], b, tau]); t.linalg.vecdot(a, v)
    t.linalg.cross(tau, wide.mT[:1]); t.linalg.vander(v)
    t.linalg.tensorinv(a[0].reshape(4, 2, 2), 1); t.linalg.diagonal(a)
    none.inverse(); empty.det(); t.linalg.svd(none)
    """),
)
def test_values_and_gradients(source):
    compare(*expression(source, INPUTS))


@pytest.mark.parametrize("order", [2, 3, 0.5, -2])
def test_the_norm_of_one_element_is_its_magnitude(order):
    extremes = np.float32([[1e-30], [-1e30], [0]])
    norms = braze.linalg.vector_norm(braze.tensor(extremes), order, 1, keepdim=True)
    assert norms.tolist() == np.abs(extremes).tolist()
    compare(lambda t, x: [x.norm(order, 1), x[0, 0].norm(order)], given([[0.5], [-3.0], [0.0]]))


@pytest.mark.parametrize(
    "source",
    rows("""
    a.inverse(); a.det(); t.linalg.solve(a, b); t.linalg.cholesky(spd)
    t.linalg.svdvals(wide); t.linalg.eigvalsh(spd)
    """),
)
def test_second_derivatives(source):
    compare(*expression(source, INPUTS), derivatives=2, tolerance=1e-8)


def test_determinant_of_a_singular_matrix_has_the_adjugate_as_gradient():
    matrix = INPUTS["singular"].on(braze, requires_grad=True)
    matrix.det().backward()
    np.testing.assert_allclose(matrix.grad.tolist(), [[4, -2], [-2, 1]])


@pytest.mark.parametrize(
    "source",
    rows("""
    singular.inverse(); t.linalg.solve(singular, tau); t.linalg.cholesky(-spd); t.linalg.cholesky(spd * nan)
    tall.inverse(); v.det(); a.long().inverse(); t.linalg.solve(a, wide)
    t.linalg.solve(a, single); t.linalg.eigh(a, 'X')
    t.linalg.qr(a, 'thin'); t.linalg.svd(a * nan)
    t.linalg.matrix_norm(a, 3); t.linalg.norm(a, 2)
    wide.matrix_power(2)
    t.linalg.lu_solve(a[0], (v * 0 + 9).int(), b); t.linalg.multi_dot([b, b]); wide.matrix_exp()
    """),
)
def test_errors(source):
    compare_errors(*expression(source, INPUTS))


def test_a_singular_matrix_raises_at_the_call():
    with pytest.raises(braze.linalg.LinAlgError, match="singular"):
        braze.linalg.inv(INPUTS["singular"].on(braze))


def test_bad_ldl_pivots_never_reach_lapack():
    factors, pivots = braze.linalg.ldl_factor(INPUTS["spd"].on(braze))
    with pytest.raises(RuntimeError, match="pivots"):
        braze.linalg.ldl_solve(factors, pivots + 7, INPUTS["b"].on(braze)).tolist()
