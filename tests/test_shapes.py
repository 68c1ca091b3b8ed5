"""Creation, views, shape operations and conversions, against PyTorch."""

import numpy as np
import pytest
import torch

import braze
from tests.oracle import compare, compare_errors, expression, integers, rows, uniform

INPUTS = {"x": uniform(2, 3, 4), "m": uniform(3, 5), "v": uniform(4), "s": uniform(), "i": integers(3, 5)}

VIEWS = """
x.transpose(0, -1); x.mT; m.H; x.movedim((0, 1), (2, 0)); x[:, :1].squeeze(); x[:1, :1].squeeze((0, 2))
x.flatten(1); s.flatten(); x.unflatten(2, (2, -1)); x.narrow(2, -3, 2); m.diagonal(1); x.diagonal(-1, 2, 1)
m.unfold(1, 3, 2); m.as_strided((2, 2), (1, 3), 2); v.broadcast_to((2, 4)); x.view(size=(4, 6))
m.split(2, 1); m.split([1, 2]); m.chunk(4, 1); m.tensor_split([1, 4], 1); m.tensor_split(2); x.dsplit(2)
list(m); t.atleast_3d(v, s); t.broadcast_tensors(x, v); t.meshgrid(v, m[0], indexing="xy")
m.clone().t_(); (v * 2).unsqueeze_(0); x[:1].clone().squeeze_(0)
"""
COPIES = """
t.cat([m, i], 1); t.cat([t.tensor([], device=m.device), m]); t.stack([m, m * 2], -1); t.hstack([v, s])
t.vstack([v, v]); t.dstack([m, m]); t.column_stack([m[:, 0], m]); m.repeat(2, 1, 2); m.tile(2); x.flip(0, 2)
m.roll(4); x.roll((1, -1), (1, 2)); m.rot90(); x.rot90(-1, (2, 0)); m.triu(1); x.tril(-1); (i > 0).tril()
v.diag(-1); m.diag(2); m.diag_embed(1, 0, 2); t.block_diag(m, v, s); t.cartesian_prod(v, m[0])
t.combinations(v, 3); x.sum_to_size(3, 1); m.select_scatter(v[:3], 1, 2); m.diagonal_scatter(v[:3], 1)
m.slice_scatter(x[0, :, :2], 1, 1, 5, 2); m.t().clone().fill_diagonal_(7, True); v.clone().fill_(s)
t.constant_pad_nd(m, (2, -1, 0, 1), 3.0); t.unravel_index(i.abs(), (2, 5)); m.double(); m.type_as(i)
m.detach().view(t.int32); t.zeros_like(i, dtype=t.half); m.new_full((2,), 3); i.new_tensor([1.5])
m.detach().clone().resize_(2, 2); m.detach().clone().resize_(4, 5)[:3]; i.byte(); m.to(i); m.to(t.half, True)
"""
CREATED = """
t.arange(5); t.arange(1, 2, 0.3); t.arange(9, -3, -4, dtype=t.int8); t.arange(end=2.0); t.eye(2, 3)
t.linspace(-1, 1, 7); t.linspace(0, 9, 4, dtype=int); t.linspace(2, 3, 1); t.logspace(0, 3, 4, 2)
t.full((2,), True); t.full([1, 2], 2.5); t.ones(size=(2,), dtype=t.bfloat16); t.zeros(())
t.tril_indices(3, 4)
t.tensor([]); t.tensor([[True, 2]]); t.tensor([1, 2.5]); t.tensor(range(3)); t.tensor([np.float64(1), 2.0])
t.tensor([np.ones(2, np.int16)]); t.tensor([t.tensor(1), t.tensor(2.0)]); t.tensor([1.9, -1.9], dtype=t.long)
t.tensor(2**62 + 1); t.as_tensor(np.eye(2).T); t.asarray(b"ab", dtype=t.uint8); t.LongTensor([1, 2])
t.Tensor([[1, 2]]); t.DoubleTensor(2, 3).zero_(); t.ones(2).new([3]); t.ones(2).type("torch.IntTensor")
t.ones(3, 2).t().new_zeros(2, requires_grad=True); t.ones_like(t.ones(3, 2).t())
t.empty_strided((2, 3), (1, 2)).fill_(1)
t.ones(2, 3, 4, 5).to(memory_format=t.channels_last); t.arange(3, out=t.zeros(0)); t.ones(2).view(t.uint8)
"""
ERRORS = """
x.transpose(0, 3); x.flatten(2, 1); x.narrow(0, 1, 2); x.narrow(0, 3, 0); m.split([1, 1]); m.chunk(0); list(s)
m.hsplit(2); m.diagonal(0, 1, 1); m.unfold(0, 4, 1); m.as_strided((4, 4), (4, 1)); x.movedim((0, 0), (1, 2))
t.cat([m, x]); t.cat([s, s]); t.cat([]); t.stack([m, v]); t.stack([]); m.repeat(2); v.triu(); x.diag(); v.mT
m.roll((1, 1), 0); t.zeros(-1); t.zeros(2.5); t.zeros(2, colour=1); t.zeros(2, dtype="float32"); t.eye(-1)
t.arange(0, 1, 0); t.arange(3, 1); t.linspace(0, 1, -1); t.full((1,), 300, dtype=t.uint8); t.tensor(None)
t.tensor([[1], [2, 3]]); t.tensor("ab"); t.tensor([300], dtype=t.int8)
t.ones(1, dtype=int, requires_grad=True)
bool(v); float(v); range(s); v.fill_(v); t.finfo(t.int8); t.iinfo(t.half); t.set_default_dtype(t.int32)
"""


@pytest.mark.parametrize("source", rows(VIEWS + COPIES))
def test_values_and_gradients(source):
    compare(*expression(source, INPUTS))


def geometry(tensor):
    return [
        stride for extent, stride in zip(tensor.shape, tensor.stride()) if extent > 1
    ], tensor.storage_offset()


@pytest.mark.parametrize("source", rows(VIEWS))
def test_views_have_pytorchs_strides(source):
    function, *inputs = expression(source, INPUTS)
    got, want = (function(library, *(x.on(library) for x in inputs)) for library in (braze, torch))
    pairs = zip(got, want) if isinstance(want, (tuple, list)) else [(got, want)]
    assert all(geometry(mine) == geometry(theirs) for mine, theirs in pairs)


@pytest.mark.parametrize("source", rows(CREATED))
def test_creation(source):
    got, want = (eval(source, {"t": library, "np": np}) for library in (braze, torch))
    assert (got.dtype.name, got.shape, got.stride()) == (str(want.dtype)[6:], want.shape, want.stride())
    assert got.requires_grad == want.requires_grad
    np.testing.assert_array_almost_equal_nulp(np.float32(got.tolist()), np.float32(want.tolist()))


@pytest.mark.parametrize("source", rows(ERRORS))
def test_errors(source):
    compare_errors(*expression(source, INPUTS))


@pytest.mark.parametrize(
    "source",
    rows("t.ones(1, dtype=t.complex32); t.ones(1).to(t.qint8); t.ones(1, layout=t.sparse_coo)"),
)
def test_out_of_scope_tensors_say_so(source):
    with pytest.raises(NotImplementedError, match=r"complex|sparse|quantised"):
        eval(source, {"t": braze})


ORDERED = rows("""
    F.conv2d(x, w); F.conv2d(x.contiguous(), w.contiguous(memory_format=t.channels_last)); F.conv2d(x[0], w)
    F.conv_transpose2d(x, w); F.max_pool2d(x, 2); F.avg_pool2d(x, 2); F.group_norm(x, 2)
    F.adaptive_avg_pool2d(x, 2); F.adaptive_max_pool2d(x, 2); F.batch_norm(x, None, None, training=True)
    F.batch_norm(x, v.detach(), v.detach() ** 2); F.instance_norm(x); F.rms_norm(x, [6])
    F.pad(x, (1, 1)); t.cat([x, x], 1); t.cat([x, x.contiguous()], 1); x.roll(1, 2); x.sort(1)[0]; F.glu(x, 1)
    x.masked_fill(x > 0, 1); F.logsigmoid(x); x[:1] + x[:, :, :1]; x[:1] + x.contiguous()
    F.interpolate(x, scale_factor=2); x.contiguous()[:1] + x; x.expand(2, *x.shape) * 2
    x.expand(2, *x.shape).clone(); x[[2, 0]]; x[:, [[1], [0]]]; x[[0, 1], :, [2, 1]]; x[:, [0, 1], [2, 1]]
    x[x[:, 0, 0, 0] < 9]; x.contiguous()[t.eye(2, 3).long().T]; x[..., t.eye(2, 3).long().T]
    t.stack([x, x]); t.stack([x, x], 1); t.stack([x, x], dim=-2); t.stack([x, x], 4)
    t.stack([x, x * 2], axis=2); t.stack([x, x.contiguous()]); t.stack([x[:, :, 0], x[:, :, 1]], -1)
    F.conv2d(x[:, :, :1] * 2, w, padding=1); F.conv2d(x[:, :, 0].unsqueeze(-1), w, padding=1)
""")


@pytest.mark.parametrize("source", ORDERED)
def test_results_lie_in_memory_as_pytorchs_do(source):
    def run(t, last, reversed, w, v):
        results = [
            eval(source, {"t": t, "F": t.nn.functional, "x": x, "w": w, "v": v})
            for x in (last.permute(0, 3, 1, 2), reversed.permute(3, 2, 1, 0))
        ]
        return results, [[step for step, n in zip(x.stride(), x.shape) if n > 1] for x in results]

    compare(run, uniform(3, 5, 6, 4), uniform(6, 5, 4, 3), uniform(4, 4, 3, 3), uniform(4), tolerance=1e-4)
