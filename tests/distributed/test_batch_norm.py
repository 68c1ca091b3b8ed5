"""SyncBatchNorm on two ranks, against PyTorch's batch norm on the whole batch."""

import numpy as np
import pytest
import torch

import braze
from tests.distributed.jobs import succeeding

# The first rank takes 3, 1 and then none of the 6 samples.
STEPS = """
import numpy as np
def run(t, norm, rank):
    results = {}
    for step, cut in enumerate((3, 1, 0)):
        share = {None: slice(None), 0: slice(cut), 1: slice(cut, None)}[rank]
        x, seed = np.random.default_rng(step).normal(size=(2, 6, 3, 4))[:, share]
        x = t.tensor(100 + 3 * x, requires_grad=True)
        (y := norm(x)).backward(t.tensor(seed))
        results |= {f"y{step}": y, f"x{step}": x.grad}
    results |= {"weight": norm.weight.grad, "bias": norm.bias.grad, "eval": norm.eval()(x)}
    results |= dict(norm.named_buffers())
    return {name: value.detach().numpy() for name, value in results.items()}
"""


def test_two_ranks_normalize_as_one_batch(script, tmp_path):
    ending = """
dist.init_process_group()
norm = torch.nn.SyncBatchNorm.convert_sync_batchnorm(torch.nn.BatchNorm1d(3, momentum=None).double())
np.savez(f"{sys.argv[1]}/{dist.get_rank()}", **run(torch, norm, dist.get_rank()))
"""
    succeeding(2, script(STEPS + ending), tmp_path)
    exec(STEPS, names := {})
    first, second = (np.load(tmp_path / f"{rank}.npz") for rank in range(2))
    for name, expected in names["run"](torch, torch.nn.BatchNorm1d(3, momentum=None).double(), None).items():
        if name in ("weight", "bias"):
            joined = first[name] + second[name]
        elif expected.ndim == 3:
            joined = np.concatenate([first[name], second[name]])
        else:
            np.testing.assert_array_equal(joined := first[name], second[name])
        np.testing.assert_allclose(joined, expected, rtol=1e-9, err_msg=name)


def test_alone_it_is_batch_norm_on_the_same_tensors():
    def converted(t):
        model = t.nn.Sequential(t.nn.Sequential(t.nn.BatchNorm2d(2, bias=False).eval()), t.nn.BatchNorm2d(2))
        tensors = [*model.parameters(), *model.buffers()]
        model = t.nn.SyncBatchNorm.convert_sync_batchnorm(model)
        assert all(a is b for a, b in zip(tensors, [*model.parameters(), *model.buffers()], strict=True))
        assert [model[0][0].training, model[1].training] == [False, True]
        with pytest.raises(ValueError, match="at least 2D"):
            model[1](t.ones(2))
        return model, model(t.arange(24.0).view(3, 2, 2, 2).sin()).detach().numpy()

    (ours, got), (theirs, expected) = converted(braze), converted(torch)
    assert repr(ours[1]) == repr(theirs[1])
    np.testing.assert_allclose(got, expected, atol=1e-6)
    np.testing.assert_allclose(ours[1].running_var.numpy(), theirs[1].running_var.numpy(), atol=1e-6)
