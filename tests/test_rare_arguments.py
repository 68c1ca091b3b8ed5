"""Arguments that few callers pass, and that must change the result or be refused rather than be dropped."""

import io
import math
import pickle

import pytest
import torch

import braze
from tests.oracle import rows
from tests.scenarios import on_both, raised

CALLS = """
x.double().new_empty_strided((2,), (1,), dtype=None, device=None).zero_()
t.tensor([[nan, inf, inf], [2, nan, 1], [3, 3, 4]]).topk(1, largest=False).values
t.tensor([nan, inf]).topk(1, largest=False).indices; t.tensor([nan, nan]).topk(1, largest=False).values
t.tensor([3, 1, 2]).topk(1, largest=False).indices
t._foreach_addcmul([x, x], [x, x], [x, x], t.tensor([2.0, 3.0]))
t.asarray(x.requires_grad_() * 2, requires_grad=False); t.asarray(x.requires_grad_() * 2)
t.asarray(x.requires_grad_(), copy=True, requires_grad=False)
x.t().resize_(2, 2).stride(); x.t().resize_(2, 2, memory_format=t.contiguous_format); x.resize_(size=(3,))
x.t().resize_as_(x, memory_format=t.contiguous_format).stride()
raised(t.randint, low=3, size=(4,)); raised(x.random_, **{"from": 5})
raised(t.histogram, x, t.tensor([0.0, 2.0]), range=(0, 1))
raised(t.linalg.matrix_rank, x, 0.5, rtol=0.0); raised(t.linalg.pinv, x, 0.01, rtol=0.5)
raised(x.softmax, dim=0, axis=1); t.det(input=x); t.inverse(input=x); t.matrix_power(input=x, n=2)
t.linalg.lstsq(x, t.ones(2), rcond=0.5, driver="gels").solution
t.linalg.lstsq(t.ones(2, 2), t.ones(2), rcond=-1.0, driver="gelsd").rank
"""


@pytest.mark.parametrize("source", rows(CALLS))
@on_both
def test_calls(lib, source):
    x = lib.tensor([[1.0, 0.5], [0.0, 0.1]])
    yield eval(source, {"t": lib, "x": x, "raised": raised, "nan": math.nan, "inf": math.inf})


def test_functions_can_be_pickled():
    names = ["tanh", "abs", "absolute", "relu_", "max", "sum", "rand", "zeros_like", "vstack", "is_tensor"]
    functions = [getattr(braze, name) for name in names]
    assert pickle.loads(pickle.dumps(functions)) == functions
    file = io.BytesIO()
    braze.save(functions, file)
    file.seek(0)
    assert braze.load(file, weights_only=False) == functions
    file.seek(0)
    assert torch.load(file, weights_only=False) == [getattr(torch, x.__qualname__) for x in functions]
