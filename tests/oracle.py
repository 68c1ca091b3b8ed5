"""Compare braze with PyTorch. braze's inputs are made on the device that BRAZE_TEST_DEVICE names."""

import os
import zlib
from dataclasses import dataclass

import numpy as np
import pytest
import torch

import braze
from braze.runtime import settings
from tests.tiers import TIERS, in_tier

DEVICE = os.environ.get("BRAZE_TEST_DEVICE", "cpu")
braze.backends.cudnn.allow_tf32 = False  # The oracle runs on the CPU.
DTYPES = ("bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64")
TOLERANCES = {"float64": 1e-9, "float32": 2e-5, "float16": 2e-3, "bfloat16": 2e-2}
TOLERANCES |= {"complex64": TOLERANCES["float32"], "complex128": TOLERANCES["float64"]}


@dataclass
class Input:
    """A tensor to be made in each library."""

    data: np.ndarray
    dtype: str

    def on(self, library, requires_grad=False):
        device = DEVICE if library is braze else "cpu"
        tensor = library.tensor(self.data, dtype=getattr(library, self.dtype), device=device)
        return tensor.requires_grad_(requires_grad and (tensor.is_floating_point() or tensor.is_complex()))


def given(values, dtype=None):
    data = np.array(values)
    return Input(data, dtype or ("float32" if data.dtype.kind == "f" else data.dtype.name))


def uniform(*shape, low=-2.0, high=2.0, dtype="float32", seed=0):
    generator = np.random.default_rng([seed, zlib.crc32(repr(shape).encode())])
    data = generator.uniform(low, high, shape)
    return Input(
        np.asarray(data + 1j * generator.uniform(low, high, shape) if "complex" in dtype else data), dtype
    )


def integers(*shape, low=-9, high=10, dtype="int64", seed=0):
    return Input(np.asarray(np.floor(uniform(*shape, low=low, high=high, seed=seed).data), np.int64), dtype)


def name_of(dtype):
    return str(dtype).rpartition(".")[2]


def leaves(result):
    return (
        [leaf for item in result for leaf in leaves(item)] if isinstance(result, (tuple, list)) else [result]
    )


def assert_same(got, want, tolerance=None):
    """Assert that two results have the same structure, dtypes, shapes and values."""
    assert getattr(got, "_fields", None) == getattr(type(want), "__match_args__", None)
    for mine, theirs in zip(leaves(got), leaves(want), strict=True):
        if not isinstance(theirs, torch.Tensor):
            assert (type(mine), mine) == (type(theirs), theirs)
            continue
        assert (name_of(mine.dtype), tuple(mine.shape)) == (name_of(theirs.dtype), tuple(theirs.shape))
        assert mine.device.type == DEVICE.partition(":")[0]
        if theirs.is_floating_point() or theirs.is_complex():
            allowed = tolerance or TOLERANCES[name_of(theirs.dtype)]
            np.testing.assert_allclose(mine.tolist(), theirs.tolist(), rtol=allowed, atol=allowed)
        else:
            assert mine.tolist() == theirs.tolist()


def _gradients(library, outputs, inputs, create_graph):
    roots = [x for x in leaves(outputs) if getattr(x, "requires_grad", False)]
    seeds = [uniform(*x.shape, low=0.5, dtype=name_of(x.dtype), seed=7).on(library) for x in roots]
    found = [None] * len(inputs)
    if roots and inputs:
        found = library.autograd.grad(roots, inputs, seeds, allow_unused=True, create_graph=create_graph)
    return [library.zeros_like(x) if grad is None else grad for x, grad in zip(inputs, found)]


def evaluate(library, function, inputs, derivatives=0):
    """Return `function(library, *tensors)`, then the gradients of each order up to `derivatives`."""
    tensors = [x.on(library, derivatives > 0) for x in inputs]
    results = [function(library, *tensors)]
    for order in range(1, derivatives + 1):
        results.append(
            _gradients(library, results[-1], [x for x in tensors if x.requires_grad], order < derivatives)
        )
    return results


def _tiers():
    """Compiling for a GPU is slow, so there each test takes one tier, by its name."""
    if settings.backend == "llvm" and DEVICE == "cpu":
        return TIERS
    return [TIERS[zlib.crc32(os.environ.get("PYTEST_CURRENT_TEST", "").encode()) % 2]]


def compare(function, *inputs, derivatives=1, tolerance=None):
    expected = evaluate(torch, function, inputs, derivatives)
    for tier in _tiers():
        with in_tier(tier):
            for got, want in zip(evaluate(braze, function, inputs, derivatives), expected):
                assert_same(got, want, tolerance)


def compare_errors(function, *inputs):
    """Assert that both libraries raise one type of error, at the latest when the result is read."""
    with pytest.raises(Exception) as expected:
        evaluate(torch, function, inputs)
    for tier in _tiers():
        with in_tier(tier), pytest.raises(Exception) as raised:
            for tensor in leaves(evaluate(braze, function, inputs)):
                tensor.tolist()
        assert raised.type.__name__.lstrip("_") == expected.type.__name__.lstrip("_"), raised.value


def expression(source, inputs):
    """Return the function that a row spells, with `t` for the library, and the inputs that it names."""
    code = compile(source, source, "eval")
    names = [name for name in code.co_names if name in inputs]

    def function(library, *tensors):
        return eval(code, {"t": library, "inf": np.inf, "nan": np.nan, **dict(zip(names, tensors))})

    return function, *(inputs[name] for name in names)


def rows(table):
    """Split a table into its expressions, which newlines or semicolons separate."""
    return [source.strip() for line in table.splitlines() for source in line.split(";") if source.strip()]
