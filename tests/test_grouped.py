"""`grouped_mm` against a loop over the groups in PyTorch."""

import numpy as np
import pytest
import torch

import braze
import braze.nn.functional as F

FORMS = {
    "rows": lambda rows, groups: ((rows, 8), (groups, 8, 12)),
    "columns": lambda rows, groups: ((groups, 12, 8), (8, rows)),
    "depth": lambda rows, groups: ((12, rows), (rows, 8)),
}


def looped(a, b, ends):
    spans = [slice(*pair) for pair in zip([0, *ends], ends)]
    if a.ndim == 3:
        return looped(b.mT, a.mT, ends).mT
    if b.ndim == 2:
        return torch.stack([a[:, span] @ b[span] for span in spans])
    unused = a.new_zeros(len(a) - ends[-1], b.shape[2])
    return torch.cat([*(a[span] @ matrix for span, matrix in zip(spans, b)), unused])


def offsets(ends, t=braze):
    return t.tensor(ends, dtype=t.int32)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("rows", "ends"), [(70, [0, 33, 33, 34, 61]), (2, [0, 1, 1, 1, 2]), (0, [0, 0]), (9, [9])]
)
def test_values_and_gradients(form, rows, ends):
    arrays = [np.random.default_rng(0).normal(size=shape) for shape in FORMS[form](rows, len(ends))]
    outcomes = []
    for t in (braze, torch):
        a, b = (t.tensor(array, requires_grad=True) for array in arrays)
        result = F.grouped_mm(a, b, offs=offsets(ends)) if t is braze else looped(a, b, ends)
        first = t.autograd.grad(result.sin().sum(), (a, b), create_graph=True)
        second = t.autograd.grad(first[0].square().sum(), b) if rows == 70 else ()
        outcomes.append([x.detach().numpy() for x in (result, *first, *second)])
    for got, want in zip(*outcomes):
        np.testing.assert_allclose(got, want, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_changing_sizes_agree_with_pytorchs_own(dtype):
    for rows in (40, 44, 48, 52, 37):
        results = []
        for t in (braze, torch):
            t.manual_seed(rows)
            a, b = (t.randint(-3, 4, shape).to(getattr(t, dtype)) for shape in ((rows, 8), (3, 16, 8)))
            results.append(t._grouped_mm(a, b.mT, offsets([5, rows - 7, rows], t)).tolist())
        assert results[0] == results[1]


def test_a_nan_stays_in_its_group():
    a, b = braze.ones(9, 4), braze.ones(3, 4, 4)
    a[3], a[8], b[2] = np.nan, np.nan, np.nan
    ends = offsets([3, 7, 7])
    assert F.grouped_mm(a, b, offs=ends)[:, 0].isnan().tolist() == [row == 3 for row in range(9)]
    assert F.grouped_mm(a.T, a, offs=ends)[:, 0, 0].isnan().tolist() == [False, True, False]


def test_one_product_reads_the_weights_where_they_lie():
    a, b = braze.rand(64, 32).realize(), braze.rand(8, 48, 32).realize()
    result = F.grouped_mm(a, b.mT, offs=offsets([8] * 7 + [64]))
    kernels = braze.debug.dump(result, stage="kernels").split("kernel ")
    reading = [kernel for kernel in kernels if "in1[" in kernel]
    assert len(reading) == sum(": dot(" in kernel for kernel in kernels) == 1 and ": dot(" in reading[0]


def test_under_vmap_and_forward_mode():
    a, b, ends = braze.rand(2, 9, 4), braze.rand(3, 4, 5), offsets([3, 7, 9])

    def product(rows):
        return F.grouped_mm(rows, b, offs=ends)

    braze.testing.assert_close(braze.vmap(product)(a), braze.stack([product(rows) for rows in a]))
    braze.testing.assert_close(braze.func.jvp(product, (a[0],), (a[1],))[1], product(a[1]))


def test_errors():
    a, b = braze.ones(4, 8), braze.ones(2, 8, 4)
    assert F.grouped_mm(b.mT, b).shape == (2, 4, 4)
    for options, complaint in [
        ({}, "provide offsets"),
        ({"offs": braze.tensor([1, 4])}, "int32"),
        ({"offs": offsets([4])}, "batch sizes"),
        ({"offs": offsets([3, 2])}, "offset 2"),
        ({"offs": offsets([3, 5])}, "offset 5"),
        ({"offs": offsets([1, 4]), "bias": a}, "Bias"),
    ]:
        with pytest.raises(RuntimeError, match=complaint):
            F.grouped_mm(a, b, **options).tolist()
