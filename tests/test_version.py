"""`__version__` compares as PyTorch's does."""

import operator

import pytest
import torch

import braze

VERSIONS = [
    "0.1.0", "2", "2.4", "2.13", "2.13.0", "v2.13.0 ", "2.13.0+cpu", "2.13.0+braze.0.1.0", "2.13.0+7",
    "2.13.0a0+git1f", "2.13.0b2", "2.13.0rc1", "2.13.0RC1.dev3", "2.13.0.dev20260101", "2.13.0.post1",
    "2.13.post1.dev0", "2.13-2", "2.13.1", "10.0", "1!0.1", "parrot", "",
]  # fmt: skip
OTHERS = [*VERSIONS, (2,), (2, 4), (2, 13), [2, 13, 1], ("2", "4"), ("a",), 3, 2.4, None]


def outcome(compare, left, right):
    try:
        return compare(left, right)
    except TypeError:
        return TypeError


@pytest.mark.parametrize("name", ["lt", "le", "eq", "ne", "ge", "gt"])
def test_comparisons(name):
    compare = getattr(operator, name)
    for text in VERSIONS:
        own, theirs = braze.torch_version.TorchVersion(text), torch.torch_version.TorchVersion(text)
        for other in OTHERS:
            assert outcome(compare, own, other) == outcome(compare, theirs, other), (text, other)
            assert outcome(compare, other, own) == outcome(compare, other, theirs), (other, text)


def test_brazes_own_version_is_one():
    assert braze.__version__ > "0.0.10" and braze.__version__ >= (0, 1) and braze.__version__ < "00.100"
    assert {braze.__version__: 1}[braze.version.__version__] == 1
