"""Write a test once, as a generator of observations, and compare what braze and PyTorch yield."""

import functools
import inspect
import warnings

import numpy as np
import torch

import braze


class Snapshot:
    def __init__(self, tensor):
        self.facts = (str(tensor.dtype).split(".")[1], tuple(tensor.shape), tensor.requires_grad)
        self.values = np.array(tensor.detach().tolist(), dtype=complex if tensor.is_complex() else float)


def plain(item):
    if isinstance(item, (torch.Tensor, braze.Tensor)):
        return Snapshot(item)
    if isinstance(item, dict):
        return {key: plain(value) for key, value in item.items()}
    if isinstance(item, np.ndarray):
        return item.tolist()
    if isinstance(item, (tuple, list)):
        return (tuple if isinstance(item, tuple) else list)(map(plain, item))
    return item


def assert_same(got, wanted, where, rtol=1e-5, atol=1e-6):
    assert type(got) is type(wanted) or {type(got), type(wanted)} == {int, float}, (
        f"{where}: {got} != {wanted}"
    )
    if isinstance(wanted, Snapshot):
        assert got.facts == wanted.facts, where
        np.testing.assert_allclose(got.values, wanted.values, rtol, atol, err_msg=where)
    elif isinstance(wanted, (dict, list, tuple)):
        assert len(got) == len(wanted), f"{where}: {got} != {wanted}"
        for key in wanted if isinstance(wanted, dict) else range(len(wanted)):
            assert_same(got[key], wanted[key], f"{where}[{key!r}]", rtol, atol)
    elif isinstance(wanted, (float, complex)):
        np.testing.assert_allclose(got, wanted, rtol, atol, err_msg=where)
    else:
        assert got == wanted, f"{where}: {got} != {wanted}"


def on_both(scenario=None, **tolerances):
    """Make a test of a generator whose first argument is the library. Both start from one seed."""
    if scenario is None:
        return functools.partial(on_both, **tolerances)

    def observe(library, options):
        library.manual_seed(0)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            run = scenario(library, **options)
            return [(f"line {run.gi_frame.f_lineno}, observation {n}", plain(x)) for n, x in enumerate(run)]

    @functools.wraps(scenario)
    def test(**options):
        expected, actual = observe(torch, options), observe(braze, options)
        assert len(actual) == len(expected) > 0
        for (_, got), (where, wanted) in zip(actual, expected):
            assert_same(got, wanted, where, **tolerances)

    test.__signature__ = inspect.Signature(list(inspect.signature(scenario).parameters.values())[1:])
    return test


def raised(action, *arguments, **options):
    """Return the name of the built-in exception that a call raises, or None."""
    try:
        action(*arguments, **options)
    except Exception as error:
        return next(kind.__name__ for kind in type(error).__mro__ if kind.__module__ == "builtins")
    return None


def leaf(lib, *shape, seed=0, dtype=None):
    values = np.random.default_rng(seed).uniform(0.5, 2, shape).astype(np.float32)
    return lib.tensor(values, dtype=dtype, requires_grad=True)
