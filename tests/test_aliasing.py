"""Views, writes and shared memory, with and without gradients."""

import numpy as np
import pytest

from tests.scenarios import leaf, on_both, raised

VIEWS = {
    "row": lambda x: x[1],
    "column": lambda x: x[:, -1],
    "element": lambda x: x[2, 1],
    "stepped": lambda x: x[::2, 1::2],
    "transposed": lambda x: x.t()[1:],
    "flat": lambda x: x.view(-1)[3:9].view(2, 3).t(),
    "diagonal": lambda x: x.diagonal(1),
    "unsqueezed": lambda x: x[None, :, None, 1:3].squeeze(0),
    "expanded": lambda x: x.expand(2, 3, 4)[1],
    "strided": lambda x: x.as_strided((2, 2), (5, 1), 1),
    "empty": lambda x: x[2:2],
}


@pytest.mark.parametrize("name", VIEWS)
@on_both
def test_writes_pass_both_ways(lib, name):
    base = lib.arange(12.0).view(3, 4).clone()
    view, sibling, before = VIEWS[name](base), base[:, 1:], base + 0
    view.mul_(-2)
    base.add_(1)
    yield base, view, sibling, before, view._base is base, view._version
    yield [stride for stride, extent in zip(view.stride(), view.shape) if extent > 1]


@pytest.mark.parametrize("name", VIEWS)
@on_both
def test_gradients_of_writes_through_views(lib, name):
    x, factor = leaf(lib, 3, 4), leaf(lib, seed=1)
    base = x + 0
    sibling = base[:, 1:]
    VIEWS[name](base).mul_(factor)
    ((base * base).sum() + (sibling * 3).sum()).backward()
    yield base, x.grad, factor.grad


@on_both
def test_a_buffer_gains_a_history(lib):
    x, buffer = leaf(lib, 3), lib.zeros(3, 3)
    early = buffer[1]
    for row in range(3):
        buffer[row] = x * row
    buffer[0, 1:] += x[:2]
    buffer[lib.tensor([2]), lib.tensor([0])] = x[2]
    buffer[buffer > 3] = 0
    yield buffer, early, buffer.is_leaf
    ((buffer * buffer).sum() + early.sum()).backward()
    yield x.grad


@on_both
def test_overwritten_values_get_no_gradient(lib):
    x, y = leaf(lib, 3), leaf(lib, 1, dtype=lib.float64)
    first, second = x * 2, x * 3
    first[1:].copy_(y)
    second.zero_()
    (first + second).sum().backward()
    yield x.grad, y.grad


@on_both
def test_second_derivative_through_a_write(lib):
    x = leaf(lib, 3)
    y = x * x
    y[1:] *= x[:2]
    (gradient,) = lib.autograd.grad((y * y).sum(), x, create_graph=True)
    yield gradient, lib.autograd.grad(gradient.sum(), x)


@on_both
def test_chains_of_in_place_operations(lib):
    x = leaf(lib, 3)
    y = x.clone().mul_(x).sub_(1).sin_().add_(x).relu_()
    y.sum().backward()
    yield y, x.grad


@on_both
def test_views_made_without_gradients(lib):
    x = leaf(lib, 3)
    with lib.no_grad():
        head = x[:2]
        head.mul_(2)
    (x * x).sum().backward()
    x.grad[1:].zero_()
    x.detach()[2] = 9
    yield x, x.grad, head.tolist()


@on_both
def test_copies_stay_apart(lib):
    x = lib.arange(6.0).view(2, 3)
    results = [
        x.clone(),
        x + 0,
        x * 1,
        x.t().reshape(-1),
        x[[0]],
        x.double(),
        x.t().contiguous(),
        x.repeat(1, 1),
    ]
    same = [x.contiguous(), x.float(), x.reshape(3, 2), x.detach(), x.data, x.flatten(), *x.unbind()]
    x.add_(10)
    yield results, same


@on_both
def test_swaps_and_self_reads(lib):
    x = lib.arange(6.0).view(3, 2)
    x[0], x[1] = x[1], x[0]
    yield x
    x[[0, 2]] = x[[2, 0]]
    x += x
    x[:, 0] -= x[:, 1]
    x /= x.max()
    yield x


@on_both
def test_bad_writes_change_nothing(lib):
    x, counts = lib.ones(3), lib.ones(3, dtype=lib.int64)
    yield raised(x.expand(2, 3).add_, 1), raised(x.add_, lib.ones(2, 3)), raised(counts.mul_, 0.5)
    yield raised(x.copy_, lib.ones(2)), raised(x.__setitem__, 3, 0), raised(x.__setitem__, [3], 0)
    yield x, counts


@on_both
def test_memory_from_numpy(lib):
    array = np.arange(6, dtype=np.float32).reshape(2, 3)
    x, column = lib.from_numpy(array), lib.from_numpy(array[:, 1])
    before, copy = x * 2, lib.tensor(array)
    array += 1
    yield before, copy, x, column
    column.mul_(10)
    yield array, x
    x[0] = x[1]
    yield array, column


@on_both
def test_memory_given_to_numpy(lib):
    x = lib.arange(4.0) * 2
    pending, tail = x + 1, x[2:]
    array = x.numpy()
    array[3] = -1
    yield pending, tail
    tail.add_(1)
    yield array, np.shares_memory(array, tail.numpy())
    del x, tail
    yield [lib.full((4,), 7.0).sum() for _ in range(3)], array


@on_both
def test_gradients_with_shared_memory(lib):
    array = np.ones(3, dtype=np.float32)
    w = lib.from_numpy(array).requires_grad_()
    for _ in range(3):
        (w * w).sum().backward()
        gradient = w.grad.numpy()
        array -= 0.1 * gradient
        yield w, w.grad
        w.grad.zero_()
        yield gradient


@on_both
def test_out(lib):
    x, grid, empty = lib.arange(3.0), lib.zeros(3, 3), lib.empty(0)
    yield lib.add(x, 1, out=empty) is empty, empty
    lib.mul(x, x, out=grid[:, 1])
    lib.exp(x, out=x)
    yield grid, x, lib.add(x, x, out=lib.empty(3, dtype=lib.float64))
    pair = (lib.empty(3), lib.empty(3, dtype=lib.int64))
    lib.max(grid, 0, out=pair)
    yield pair, lib.matmul(grid, grid, out=lib.empty(3, 3)), lib.cat([x, x], out=lib.empty(6))
    yield raised(lib.add, x, x, out=pair[1]), raised(lib.add, leaf(lib, 3), 1, out=empty)


@on_both
def test_changing_shape_in_place(lib):
    x = lib.arange(6.0).view(2, 3).clone()
    row = x[0]
    x.t_().unsqueeze_(0)
    x[0, 1] = -1
    yield x, x.stride(), row
    y = leaf(lib, 2, 3)
    (y * 1).t_()[0].sum().backward()
    yield y.grad


@pytest.mark.parametrize("shape", [(2, 3, 1, 1), (3, 1, 2, 2), (2, 3, 4, 5), (1, 3, 1, 2)])
@on_both
def test_channels_last_shows_in_the_strides_of_single_positions(lib, shape):
    weight = lib.randn(shape, requires_grad=True)
    for copy in (weight.clone(memory_format=lib.channels_last), weight.to(memory_format=lib.channels_last)):
        result = lib.conv2d(lib.ones(2, shape[1], 6, 6), copy)
        yield copy, copy.stride(), result.is_contiguous(), lib.autograd.grad(result.sum(), weight)
