"""The dtypes of results under autocast. Nothing is computed, so the GPU's rules need no GPU."""

import threading

import pytest
import torch
from torch._subclasses import FakeTensorMode

import braze
from braze.amp.autocast_mode import restored
from tests.oracle import name_of, rows

ON_BOTH = """
x.acos(); x.asin(); x.cosh(); x.cumprod(0); x.cumsum(0); x.dist(x); x.erfinv(); x.exp(); x.expm1(); x.log()
x.log10(); x.log1p(); x.log2(); x.log_softmax(0); x.logsumexp(0); x**2; x**x; x.reciprocal(); x.rsqrt()
x.renorm(2, 0, 1); x.sinh(); x.softmax(0); x.sum(); x.tan(); x.norm(); x.prod(); x.mean(); x.tanh(); x.sqrt()
x.sum(dtype=x.dtype); x.clone().exp_(); x.trace(); x.float() @ x; F.softplus(x); F.gelu(x); F.mse_loss(x, x)
F.layer_norm(x, [2]); F.group_norm(x, 1); F.avg_pool3d(x.view(1, 1, 2, 2), 1)
"""
ON_CPU = """
F.binary_cross_entropy(x, x); x.quantile(0.5); t.linalg.inv(x); t.linalg.cholesky(x); t.linalg.svdvals(x)
t.linalg.qr(x).Q; t.linalg.solve(x, x); t.linalg.eigvalsh(x); F.max_pool3d(x[None, None], 1)
F.adaptive_avg_pool3d(x[None, None], 2)
"""


def result_type(source, lib, device, dtype):
    x = lib.eye(2, dtype=getattr(lib, dtype), device=device)
    return name_of(eval(source, {"t": lib, "F": lib.nn.functional, "x": x}).dtype)


@pytest.mark.parametrize("source", rows(ON_BOTH + ON_CPU))
def test_on_the_cpu(source):
    with torch.autocast("cpu"), braze.autocast("cpu"):
        assert result_type(source, braze, "cpu", "bfloat16") == result_type(source, torch, "cpu", "bfloat16")


@pytest.mark.parametrize("source", rows(ON_BOTH))
def test_on_a_gpu(source, monkeypatch):
    torch.set_autocast_enabled("cuda", True)
    try:
        with FakeTensorMode():
            expected = result_type(source, torch, "cuda", "float16")
    finally:
        torch.set_autocast_enabled("cuda", False)
    monkeypatch.setattr("braze.runtime.executors.executor_for", lambda device: None)
    with restored({"cuda": braze.float16}):
        assert result_type(source, braze, "cuda", "float16") == expected


def test_threads_in_one_decorated_function_keep_their_own_modes():
    inside, may_leave = threading.Event(), threading.Event()

    @braze.autocast("cpu", enabled=False)
    def run(meanwhile):
        meanwhile()

    other = threading.Thread(target=run, args=[lambda: (inside.set(), may_leave.wait())])
    with braze.autocast("cpu"):
        run(lambda: (other.start(), inside.wait()))
        restored = braze.is_autocast_enabled("cpu")
    may_leave.set()
    other.join()
    assert restored
