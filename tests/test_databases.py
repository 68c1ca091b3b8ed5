"""Short runs of PyTorch's databases of modules and optimizers. Each has a command that runs it whole."""

import pytest

from tests import module_database, optimizer_database


def test_modules():
    names = "^(BatchNorm1d|CircularPad1d|Embedding|GRUCell|HuberLoss|LazyConv1d|RNN|TransformerEncoder)$"
    assert not module_database.main(["-k", names, "--samples", "1"])


@pytest.mark.parametrize(("dtype", "samples"), [("float32", "2"), ("complex64", "1")])
def test_optimizers(dtype, samples):
    assert not optimizer_database.main(["--dtype", dtype, "--samples", samples])
