"""The top-level spellings of `braze.signal.windows`, which are periodic by default."""

from __future__ import annotations

from typing import Any

from braze.core.recording.registry import publish
from braze.core.tensor.tensors import Tensor
from braze.signal import windows


@publish(method=False)
def hann_window(window_length: int, periodic: bool = True, **options: Any) -> Tensor:
    """Make a Hann window."""
    return windows.hann(window_length, sym=not periodic, **options)


@publish(method=False)
def hamming_window(
    window_length: int, periodic: bool = True, alpha: float = 0.54, beta: float = 0.46, **options: Any
) -> Tensor:
    """Make a Hamming window."""
    return windows.general_cosine(window_length, a=[alpha, beta], sym=not periodic, **options)


@publish(method=False)
def blackman_window(window_length: int, periodic: bool = True, **options: Any) -> Tensor:
    """Make a Blackman window."""
    return windows.blackman(window_length, sym=not periodic, **options)


@publish(method=False)
def bartlett_window(window_length: int, periodic: bool = True, **options: Any) -> Tensor:
    """Make a triangular window."""
    return windows.bartlett(window_length, sym=not periodic, **options)


@publish(method=False)
def kaiser_window(window_length: int, periodic: bool = True, beta: float = 12.0, **options: Any) -> Tensor:
    """Make a Kaiser window."""
    return windows.kaiser(window_length, beta=beta, sym=not periodic, **options)
