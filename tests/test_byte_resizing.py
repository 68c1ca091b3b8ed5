"""Resizing `uint8` images gives PyTorch's very bytes."""

import numpy as np
import pytest
import torch

import braze

TARGETS = [{"size": size} for size in ((9, 7), (50, 61), (23, 4), (1, 31), (224, 3))]
TARGETS += [{"scale_factor": 0.37}, {"scale_factor": (1.02, 2.5)}]


@pytest.mark.parametrize("corners", [False, True])
@pytest.mark.parametrize("antialias", [False, True])
@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_bytes_are_pytorchs(mode, antialias, corners):
    pixels = np.random.default_rng(0).integers(0, 256, (2, 3, 23, 31), np.uint8)
    for target in TARGETS:
        options = {"mode": mode, "antialias": antialias, "align_corners": corners, **target}
        got, want = (
            t.nn.functional.interpolate(t.from_numpy(pixels), **options).numpy() for t in (braze, torch)
        )
        np.testing.assert_array_equal(got, want, str(target), strict=True)
