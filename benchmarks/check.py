"""Compare a library's results with eager PyTorch's."""

from collections.abc import Sequence

import numpy as np

from benchmarks.workload import Array


class WrongResult(Exception):
    pass


def check(actual: Sequence[Array], expected: Sequence[Array], tolerance: float) -> None:
    """Errors are measured against each result's largest magnitude, since sums near zero lose their digits."""
    if len(actual) != len(expected):
        raise WrongResult(f"wrong result: {len(actual)} tensors, but eager gives {len(expected)}")
    for index, (found, wanted) in enumerate(zip(actual, expected)):
        if found.shape != wanted.shape:
            raise WrongResult(f"wrong result: tensor {index} is {found.shape}, but eager's is {wanted.shape}")
        error = np.abs(found - wanted).max()
        allowed = tolerance * np.abs(wanted).max()
        # Written so that NaN fails.
        if not error <= allowed:
            raise WrongResult(f"wrong result: tensor {index} is off by {error:.3g}, more than {allowed:.3g}")
