"""Sparse tensors and sparse gradients, against PyTorch."""

import copy
import io
import pickle

import pytest
import torch

import braze
from tests.oracle import assert_same, compare, given, leaves, name_of, rows, uniform

pytestmark = pytest.mark.filterwarnings("ignore:Sparse")
INPUTS = {
    "v": uniform(5),
    "w": uniform(3, seed=1),
    "blocks": uniform(3, 4),
    "d": uniform(3, 4, seed=2),
    "m": uniform(4, 2),
    "holes": given([[0.0, 2, 0, 0], [0, 0, 0, 0], [3, 0, 0, -1]]),
}
# `s` repeats a position, `r` shares one with it, and `h` has a dense dimension.
SPARSE = {
    "s": "t.sparse_coo_tensor([[2, 0, 2, 0, 1], [1, 3, 1, 0, 3]], v, (3, 4))",
    "r": "t.sparse_csr_tensor([0, 2, 2, 3], [1, 3, 0], w, (3, 4))",
    "h": "t.sparse_coo_tensor([[2, 0, 2]], blocks, (3, 4))",
    "z": "t.sparse_coo_tensor(size=(3, 4))",
}


def run(source, t, tensors=None):
    names = {"t": t, "F": t.nn.functional, "copy": copy, "pickle": pickle}
    names |= {name: x.on(t) for name, x in INPUTS.items()} | (tensors or {})
    return eval(source, names | {name: eval(text, names) for name, text in SPARSE.items()})


def exposed(result):
    """Return dense tensors and plain values that say all about some results."""
    parts = []
    for x in leaves(result):
        if name_of(getattr(x, "layout", "strided")) == "strided":
            parts.append(x)
            continue
        entries = x.detach().to_sparse_coo().coalesce()
        parts += [name_of(x.layout), x.sparse_dim(), x.to_dense(), entries.indices()]
    return parts


def compare_source(source, derivatives):
    def function(t, *tensors):
        return exposed(run(source, t, dict(zip(INPUTS, tensors))))

    compare(function, *INPUTS.values(), derivatives=derivatives)


@pytest.mark.parametrize(
    "source",
    rows("""
        s, h, r; s.coalesce().values(), h.coalesce().values(), r.values(); s.t(), s.transpose(-1, 0), s.T
        holes.to_sparse(), holes.to_sparse(1); holes.to_sparse_csr(); s.double(), s.clone(), s.to(t.float64)
        s * 3, 2 * h, s / 4, -s; s + s * 2, h - h * 3, s.add(s.coalesce(), alpha=3)
        d + s, d - h, d.add(s, alpha=2)
        s @ m, t.mm(s, m), t.spmm(s, m), t.sparse.mm(s, m); r @ m, t.sparse.mm(r, m); d.t() @ s, d.t().mm(s)
        t.sparse.addmm(m[:3], s, m, beta=2, alpha=3), t.addmm(m[0], s, m); s @ m[:, 0], t.mv(s, m[:, 1])
        t.sparse.mm(s, s.t()); F.linear(s, m.t(), m[0]); t.stack([m, m * 2]).mT @ s.t()
        t.sparse.sum(s), t.sparse.sum(s, 0), t.sparse.sum(s, [0, -1]); t.sparse.sum(h, 0), t.sparse.sum(h, 1)
        d.sparse_mask(s.coalesce().detach()); s.coalesce() * d.detach(); s.coalesce() * w[0]
        holes.to_sparse() @ m, t.sparse.mm(holes.to_sparse(), m); (holes.to_sparse() * 2).t() @ d
        d + holes.to_sparse(), holes.to_sparse().to_dense(masked_grad=False); s.coalesce().values().sin() * 2
        d.clone().add_(s, alpha=2), s.clone().mul_(2), s.clone().add_(s)
    """),
)
def test_values_and_gradients(source):
    compare_source(source, 1)


def test_second_derivatives_are_those_of_the_dense_product():
    def function(t, v, m):
        s = run("s", t, {"v": v})
        return ((s if t is braze else t.zeros(3, 4).index_put(tuple(s._indices()), v, True)) @ m).sin()

    compare(function, INPUTS["v"], INPUTS["m"], derivatives=2)


def test_complex_gradients_are_those_of_the_dense_product():
    def function(t, v, m):
        s = run("s", t, {"v": v})
        s = s if t is braze else t.zeros(3, 4).index_put(tuple(s._indices()), v, True)
        return t.view_as_real((s.cfloat() * (1 + 2j)) @ (m * (3 - 1j)))

    compare(function, INPUTS["v"], INPUTS["m"])


@pytest.mark.parametrize(
    "source",
    rows("""
        s._indices(), s._values(), s._nnz(), s.is_coalesced(), s.coalesce().is_coalesced(), h.dense_dim()
        r.crow_indices(), r.col_indices(), r.t().ccol_indices(), r.is_sparse, r.is_sparse_csr, s.is_sparse
        s.to_sparse_csr().crow_indices(), s.to_sparse_csc().row_indices(), r.t().to_sparse_csr(), r.t()
        r + r, r * 2, r + s.to_sparse_csr(), d + r, r + d, r.t() @ d, r @ r.t(), d.sparse_mask(r), r.sum()
        z, z.coalesce(), z + s, z @ m, z.to_sparse_csr(), t.sparse.sum(z), z * s, z.t(), d.sparse_mask(z)
        s.abs(), s.pow(2), s.relu(), t.tanh(s), s.norm(), s.sum(), s.sum(1), s.long().sum(), s.int(), s.half()
        s.coalesce() * r.to_sparse(), s.sparse_mask(r.to_sparse()), d.sparse_mask(s), d.sparse_mask(h)
        t.zeros_like(s), t.zeros_like(r), s.clone().zero_(), s.clone().div_(2)
        s.type().partition('.')[2], w[:, None] * s
        t.sparse_coo_tensor([[0, 0, 4]], [True, True, False]), t.sparse_coo_tensor([[1], [5]], [[1, 2]])
        t.sparse_csr_tensor(t.tensor([0, 1]).int(), t.tensor([2]).int(), [1.0]).col_indices()
        t.tensor(2.0).to_sparse(), t.ones(2, 2, 2).to_sparse_csr(1), t.ones(2, 0).to_sparse(), d.sparse_dim()
        copy.deepcopy([s, h]), pickle.loads(pickle.dumps([s, r, h, z])), len(s), s.numel(), s.size(1)
        (s._values().mul_(2), s, v); (s.coalesce(), s._indices()[0].zero_(), s.coalesce())
        s.long() @ (m * 3).long(), s.double() + s, d.double() + s, t.is_floating_point(s), t.numel(s)
    """),
)
def test_values(source):
    compare_source(source, 0)


@pytest.mark.parametrize(
    "source",
    rows("""
        x; x * 2 + x; t.sparse.mm(x, m); x @ m; d + x; t.sparse.sum(x.t(), 0); x.coalesce().values() ** 2
        t.sparse.mm(x, m) + x @ m
    """),
)
def test_a_sparse_leaf_gets_pytorchs_gradient(source):
    def gradients(t):
        x = run("s", t).requires_grad_()
        for _ in range(2):
            run(source, t, {"x": x}).to_dense().square().sum().backward()
        return exposed([x.grad, *t.autograd.grad(run(source, t, {"x": x}).to_dense().sum(), x)])

    assert_same(gradients(braze), gradients(torch))


@pytest.mark.parametrize(
    "source",
    rows("""
        s; h; z; r; r.t(); s.double(); s.int(); s.requires_grad_(); z.to_sparse_csr(); t.nn.Parameter(s)
        t.arange(3000.0).to_sparse(); t.tensor(2.0).to_sparse()
    """),
)
def test_printing(source):
    assert str(run(source, braze)).replace("braze.", "torch.") == str(run(source, torch))


@pytest.mark.parametrize(
    "source",
    rows("""
        s.indices(); s.values(); s.crow_indices(); d.coalesce(); s + 1; s + s.t(); s @ d; s @ m.double()
        h.t(); s.numpy(); s.exp(); s.view(-1); s.tolist(); r.is_coalesced(); s.clone().add_(d)
        t.sparse_coo_tensor([0], [1.0]); t.sparse_coo_tensor([[0]], [1.0, 2])
        t.sparse_coo_tensor([[0]], [1.0], (2, 2))
        t.sparse_coo_tensor([[5]], [1.0], (2,), check_invariants=True); s.requires_grad_().mul_(2)
        t.sparse_coo_tensor([[1, 0]], v[:2], (2,), is_coalesced=True, check_invariants=True)
        t.sparse_csr_tensor([0, 2, 1], [0], [1.0], (2, 2), check_invariants=True); d.to_sparse(3)
        F.embedding_bag(t.tensor([[0]]), d, mode="max", sparse=True)
    """),
)
def test_errors(source):
    with pytest.raises(Exception) as expected:
        run(source, torch)
    with pytest.raises(RuntimeError if issubclass(expected.type, RuntimeError) else expected.type):
        run(source, braze)


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("s.cumsum(0)", "cumsum"), ("t.cat([s, s])", "cat"), ("s[0]", "__getitem__"), ("s == s", "eq"),
        ("F.softmax(s, 1)", "softmax"), ("d.maximum(s)", "maximum"), ("d / s", "div"), ("s.H", "H"),
        ("d.clone().copy_(s)", "sparse"), ("t.mm(s, m, out=d)", "out="), ("d.to_sparse_bsr(1)", "bsr"),
        ("t.ones(2, 2, 2).to_sparse_csr()", "batches"),
    ],
)  # fmt: skip
def test_other_operations_are_refused_by_name(source, name):
    with pytest.raises(NotImplementedError, match=name):
        run(source, braze)


@pytest.mark.parametrize("source", ["x.to_dense()", "x @ m[:2]", "x.coalesce()._values()"])
def test_an_index_out_of_range_never_lands_elsewhere(source):
    with pytest.raises(RuntimeError, match="index 2 in a dimension of size 2"):
        run(source, braze, {"x": braze.sparse_coo_tensor([[0, 0], [2, 0]], [1.0, 2.0], (2, 2))}).tolist()


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize(("writer", "reader"), [(torch, braze), (braze, torch), (braze, braze)])
def test_checkpoints_pass_both_ways(writer, reader, zipped):
    source = "s, s.coalesce(), r, r.t(), h, z, t.nn.Parameter(s)"
    writer.save(run(source, writer), file := io.BytesIO(), _use_new_zipfile_serialization=zipped)
    loaded = reader.load(io.BytesIO(file.getvalue()))
    assert str(loaded).replace("braze.", "torch.") == str(run(source, torch))


def test_a_checkpoint_with_bad_indices_is_refused():
    braze.save(braze.sparse_coo_tensor([[7]], [1.0], (2,)), file := io.BytesIO())
    with pytest.raises(RuntimeError, match="index 7"):
        braze.load(io.BytesIO(file.getvalue()))


def test_modules_hold_sparse_buffers_and_parameters():
    def trained(t):
        module = t.nn.Module()
        module.register_buffer("edges", run("s", t))
        module = copy.deepcopy(module)
        module.weight = t.nn.Parameter(run("s.coalesce()", t))
        module.double()
        module.load_state_dict({name: x * 2 for name, x in module.state_dict().items()})
        t.sparse.mm(module.weight, module.edges.t().to_dense()).square().sum().backward()
        t.optim.SGD(module.parameters(), lr=0.1).step()
        return exposed([*module.state_dict().values(), module.weight.grad])

    assert_same(trained(braze), trained(torch), 1e-6)


LOOKUPS = rows("""
    F.embedding(at, table, sparse=True); F.embedding(at.int(), table, padding_idx=1, max_norm=1, sparse=True)
    F.embedding(at[:0], table, sparse=True); F.embedding_bag(at, table, sparse=True, padding_idx=1)
    F.embedding_bag(at[0], table, t.tensor([0, 1]), mode="sum", per_sample_weights=w, sparse=True)
    F.embedding(at, table, sparse=True) * F.embedding(at.flip(0), table, sparse=True)
    F.embedding(at, table, sparse=True) @ table.t(); table[0] * F.embedding(at, table, sparse=True)
""")


@pytest.mark.parametrize("source", LOOKUPS)
def test_sparse_gradients_accumulate_and_are_zeroed(source):
    def gradients(t):
        layer, seen = t.nn.Embedding.from_pretrained(uniform(6, 4).on(t), freeze=False), []
        names = {"at": t.tensor([[4, 1, 4], [0, 1, 5]]), "table": layer.weight}
        layer.weight.register_hook(lambda gradient: seen.append(gradient.clone()))
        for zeroes in (False, False, True):
            if zeroes:
                layer.zero_grad(set_to_none=False)
            run(source, t, names).sin().sum().backward()
            seen.append(layer.weight.grad.clone())
        layer.weight.sum().backward()
        seen += [layer.weight.grad, *t.autograd.grad(run(source, t, names).sum(), layer.weight)]
        return exposed(seen)

    assert_same(gradients(braze), gradients(torch))


def train(t, optimizer, count, steps, scaler=None):
    t.manual_seed(0)
    table = t.nn.Embedding(count, 4, sparse=True)
    optimizer = eval(f"t.optim.{optimizer}", {"t": t, "p": table.parameters()})
    for step in range(steps):
        optimizer.zero_grad()
        loss = table(t.tensor([step % 5, 7, 7, 2])).sin().sum()
        if scaler is None:
            loss.backward()
            optimizer.step()
        else:
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
        yield table.weight


OPTIMIZERS = ["SparseAdam(p, 0.1)", "Adagrad(p, 0.1, 0.1)", "SGD(p, 0.1)", "SGD(p, 0.1, 0.9, nesterov=True)"]


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_training_matches_pytorch(optimizer):
    assert_same(*([*train(t, optimizer, 9, 6, t.GradScaler("cpu"))][-1] for t in (braze, torch)))


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_a_steps_work_does_not_grow_with_the_table(optimizer):
    steps = train(braze, optimizer, count := 100_003, 4)
    next(steps), next(steps)
    with braze.debug.trace() as trace:
        list(steps)
    kernels = [kernel for plan in trace.plans for kernel in plan.kernels if kernel.runs]
    whole = [kernel for kernel in kernels if count in kernel.shape]
    assert whole and {kernel.form for kernel in whole} == {"scatter"}


def test_dense_optimizers_refuse_sparse_gradients():
    with pytest.raises(RuntimeError, match="Adam does not support sparse"):
        list(train(braze, "Adam(p)", 9, 1))


@pytest.mark.parametrize(
    "source",
    rows("""
        t.func.jvp(lambda v, m: made(v) * 2 @ m + made(v).detach() @ m, (v, m), (v * v, m * m))
        t.func.jvp(lambda d: F.embedding(t.tensor([2, 2]), d, sparse=t is ours), (d,), (d * d,))
        t.vmap(lambda v: made(v) @ m)(t.stack([v, v * v])); t.vmap(lambda m: made(v) @ m)(t.stack([m, m * m]))
        t.func.jacrev(lambda v: made(v) @ m)(v)
    """),
)
def test_transforms_agree_with_the_dense_form(source):
    def function(t, v, m, d):
        def made(v):
            at = t.tensor([[2, 0, 2, 0, 1], [1, 3, 1, 0, 3]])
            return t.sparse_coo_tensor(at, v) if t is braze else t.zeros(3, 4).index_put(tuple(at), v, True)

        return run(source, t, {"v": v, "m": m, "d": d, "made": made, "ours": braze})

    compare(function, INPUTS["v"], INPUTS["m"], INPUTS["d"])


def test_a_sparse_gradient_is_not_lost_under_vmap():
    with pytest.raises(NotImplementedError, match="vmap"):
        braze.vmap(braze.nn.Embedding(3, 2, sparse=True))(braze.tensor([[0], [2]]))


def test_anomaly_detection_sees_sparse_gradients():
    table = braze.nn.Embedding(3, 2, sparse=True)
    with braze.autograd.set_detect_anomaly(True), pytest.raises(RuntimeError, match="Embedding_backward"):
        table(braze.tensor([1])).backward(braze.full((1, 2), float("nan")))


def test_products_follow_autocast():
    def product(t):
        with t.autocast("cpu"):
            return run("s @ m, t.sparse.mm(s, m.bfloat16())", t)

    assert_same(product(braze), product(torch), 4e-2)
