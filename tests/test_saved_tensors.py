"""What a gradient reads: edits between the passes, hooks that pack it, and checkpoints that drop it."""

import contextlib
import importlib

import pytest

import braze
from braze.ir.passes.plan_memory import MemoryPlan
from tests.scenarios import leaf, on_both, raised

USES = {
    "linear": "F.linear(x, w)",
    "linear on a batch": "F.linear(x.expand(2, 4, 4).contiguous(), w)",
    "mm": "x @ w",
    "folded product": "x.repeat(2, 1, 1) @ w",
    "batched product": "x[None] @ w[None]",
    "einsum": "t.einsum('ij,jk->ik', x, w)",
    "tensordot": "t.tensordot(x, w, 1)",
    "addmm": "t.addmm(x, x, w)",
    "product": "x * w",
    "quotient": "x / w",
    "result": "x * w.exp()",
    "layer norm": "F.layer_norm(x.expand(3, 4, 4), (4, 4), w)",
    "rms norm": "F.rms_norm(x.expand(3, 4, 4), (4, 4), w)",
    "cross": "t.linalg.vecdot(x, w)",
    "xlogy": "t.xlogy(x, w)",
    "distance": "F.l1_loss(x, w + 0) * F.l1_loss(x, w)",
    "logits": "F.cross_entropy(w, t.arange(4)) * x",
}


@pytest.mark.parametrize("edit", ["w.data.mul_(0.5)", "w.data = w.data * 0.5", "w.data[1] = 2.0"])
@pytest.mark.parametrize("use", USES)
@on_both(rtol=1e-4, atol=1e-5)
def test_edits_through_data(lib, use, edit):
    x, w = leaf(lib, 4, 4), leaf(lib, 4, 4, seed=1)
    names = {"t": lib, "F": lib.nn.functional, "x": x, "w": w}
    loss = eval(USES[use], names).sin().sum()
    exec(edit, names)
    loss.backward()
    yield x.grad, w.grad


@on_both
def test_rebinding_keeps_the_version(lib):
    w, other = leaf(lib, 3), lib.ones(3).add_(1).add_(1)
    loss = (w * w).sum()
    w.data = other
    other.add_(1)
    loss.backward()
    yield w.grad, w._version


def test_a_write_that_pytorch_may_not_notice_leaves_the_gradient_alone():
    x = leaf(braze, 3)
    (wanted,) = braze.autograd.grad((x * 1).sinc().sum(), x)
    middle = x * 1
    loss = middle.sinc().sum()
    middle.mul_(3)
    assert braze.autograd.grad(loss, x)[0].tolist() == wanted.tolist()


def cube(lib):
    class Cube(lib.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            result = x**3
            ctx.save_for_backward(x, None, result)
            return result

        @staticmethod
        def backward(ctx, gradient):
            x, _, result = ctx.saved_tensors
            return gradient * 3 * result / x

    return Cube.apply


@on_both
def test_hooks_decide_what_the_gradient_reads(lib):
    graph, x, unpacked = lib.autograd.graph, leaf(lib, 4), []
    with graph.saved_tensors_hooks(lambda t: (t * 4).round().int(), lambda t: unpacked.append(1) or t / 4):
        loss = cube(lib)(x.exp() * x).sum()
        with graph.save_on_cpu():
            loss = loss + x.sin().sum()
    yield len(unpacked), lib.autograd.grad(loss, x, retain_graph=True), len(unpacked)
    yield lib.autograd.grad(loss, x), len(unpacked), raised(loss.backward)
    with graph.saved_tensors_hooks(lambda t: t.detach().clone(), lambda t: t):
        loss = cube(lib)(x.exp() * x).sum()
    (gradient,) = lib.autograd.grad(loss, x, create_graph=True)
    yield lib.autograd.grad(gradient.sum(), x)
    with graph.saved_tensors_hooks(lambda t: 3, lambda t: t):
        yield raised(x.exp().sum().backward)
    with graph.disable_saved_tensors_hooks("no"):
        yield raised(graph.save_on_cpu().__enter__)
    loss = x.sin().sum()
    graph.increment_version(x)
    yield raised(loss.backward)


@pytest.mark.parametrize("part", ["h", "h[:, 1:]", "h.view(8)", "w[0]"])
@on_both
def test_a_function_that_writes_to_a_view(lib, part):
    class Double(lib.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.mark_dirty(x)
            return x.mul_(2)

        @staticmethod
        def backward(ctx, gradient):
            return gradient * 7

    w = leaf(lib, 2, 4)
    h = w * 3
    yield (error := raised(Double.apply, eval(part)))
    if not error:
        h.square().sum().backward()
        yield h, w.grad


def checkpoints(lib):
    return importlib.import_module(f"{lib.__name__}.utils.checkpoint")


@pytest.mark.parametrize("reentrant", [True, False, None])
@on_both(rtol=1e-4, atol=1e-5)
def test_what_a_checkpoint_runs_twice(lib, reentrant):
    block, seen = lib.nn.Sequential(lib.nn.Linear(3, 3), lib.nn.Dropout(0.3), lib.nn.BatchNorm1d(3)), []
    block[0].register_forward_hook(lambda *_: seen.append(lib.is_grad_enabled()))
    block.register_forward_hook(lambda *_: seen.append("end"))
    x = leaf(lib, 5, 3)
    loss = checkpoints(lib).checkpoint(block, x * 2, use_reentrant=reentrant).sin().sum()
    loss.backward(retain_graph=True)
    loss.backward()
    yield seen, x.grad, block[0].weight.grad, block.state_dict(), lib.rand(1)
    yield checkpoints(lib).checkpoint(block, x.detach(), use_reentrant=reentrant).requires_grad
    middle = x * 1
    loss = checkpoints(lib).checkpoint(lib.sin, middle, use_reentrant=reentrant).sum()
    middle.add_(1)
    yield raised(loss.backward)


@on_both
def test_checkpoint_contexts_and_early_stop(lib):
    module, x, seen = checkpoints(lib), leaf(lib, 3), []

    @contextlib.contextmanager
    def noting(word):
        seen.append(word)
        yield

    def block(x):
        (slope,) = lib.autograd.grad(x.sin().sum(), x, create_graph=True)
        result = slope.exp()
        seen.append("end")
        return result

    def plain(x):
        result = x.exp()
        seen.append("end")
        return result

    module.checkpoint(plain, x, use_reentrant=False, context_fn=lambda: map(noting, "ab")).sum().backward()
    with module.set_checkpoint_early_stop(False):
        module.checkpoint(plain, x, use_reentrant=False).sum().backward()
    module.checkpoint(block, x, use_reentrant=False).sum().backward()
    yield seen, x.grad


def test_grad_reaches_through_a_reentrant_checkpoint():
    x, w = leaf(braze, 3), leaf(braze, 3, seed=1)
    captured = w.cos()

    def slopes(run):
        loss = (run(lambda x: (x * w + captured).sin(), x * w) * w).sum()
        return [slope.tolist() for slope in braze.autograd.grad(loss, [x, w], retain_graph=True)]

    got = slopes(lambda *arguments: checkpoints(braze).checkpoint(*arguments, use_reentrant=True))
    assert got == [pytest.approx(own) for own in slopes(lambda function, x: function(x))]
    assert w.grad is None


@pytest.mark.parametrize("reentrant", [True, False])
@pytest.mark.parametrize("accumulates", [False, True])
@pytest.mark.usefixtures("fused")
def test_checkpointed_blocks_take_turns_in_memory(reentrant, accumulates, monkeypatch):
    arenas, offsets = [], MemoryPlan.offsets
    monkeypatch.setattr(MemoryPlan, "offsets", lambda *given: arenas.append(offsets(*given)) or arenas[-1])
    braze.runtime.realize.forget_plans()
    nn, rows, width = braze.nn, 256, 512
    blocks = [nn.Sequential(nn.Linear(8, width), nn.GELU(), nn.Linear(width, 8)) for _ in range(8)]
    optimizer = braze.optim.SGD(nn.ModuleList(blocks).parameters(), 0.01)
    for _ in range(1 + accumulates):
        x = braze.randn(rows, 8, requires_grad=True)
        for block in blocks:
            x = x + checkpoints(braze).checkpoint(block, x, use_reentrant=reentrant)
        x.square().mean().backward()
        optimizer.step()
    assert 1 < max(size for _, size in arenas) / (rows * width * 4) < 4
