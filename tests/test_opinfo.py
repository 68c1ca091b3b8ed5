"""A short run of `tests/opinfo.py`: two samples each of a few entries from every family."""

import re

import pytest

import braze
from tests.oracle import DEVICE

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.skipif(DEVICE != "cpu", reason="CPU samples")]

ENTRIES = [
    "acos",
    "addmm",
    "cov",
    "cumprod",
    "einsum",
    "fft.hfft",
    "fft.ifft2",
    "index_add",
    "ldexp",
    "lerp",
    "linalg.cholesky",
    "linalg.eig",
    "linalg.lu_solve",
    "linalg.pinv",
    "linalg.qr",
    "linalg.slogdet",
    "linalg.svd",
    "linalg.vector_norm",
    "linspace",
    "logsumexp",
    "nn.functional.conv1d",
    "nn.functional.l1_loss",
    "permute_copy",
    "pow",
    "renorm",
    "scatter",
    "stft",
    "var",
    "vdot",
]


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_entries_of_pytorchs_database(dtype):
    from tests import opinfo  # Building the database takes seconds.

    pattern = f"^({'|'.join(map(re.escape, ENTRIES))})$"
    found = opinfo.score(braze, opinfo.parse(["-k", pattern, "--dtype", dtype, "--samples", "2"]))
    assert found == opinfo.Score(passed=len(ENTRIES))
