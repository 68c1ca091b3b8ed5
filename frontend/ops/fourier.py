"""Discrete Fourier transforms over IR values, and the short-time transform with its inverse."""

from __future__ import annotations

import warnings
from collections.abc import Sequence

from braze import ir
from braze.core.recording.composite import composite
from braze.core.recording.registry import publish
from braze.core.tensor.tensors import Tensor
from braze.ir import Index, Value, dtypes
from braze.ops.complex_numbers import view_as_real
from braze.ops.values import float_type

# The power of the length that a forward transform is divided by. Its inverse takes the rest.
NORMS = {None: 0.0, "backward": 0.0, "ortho": 0.5, "forward": 1.0}
NO_OVERLAP = ir.Complaint(RuntimeError, "window overlap add min: 1, so the signal cannot be recovered")


def transformed(
    x: Value, lengths: Sequence[int | None], dims: Sequence[int], norm: str | None, form: str, inverse: bool
) -> Value:
    """Transform along each of `dims`, cut or padded to `lengths`. `form` is that of the last."""
    if norm not in NORMS:
        raise RuntimeError(f"Invalid normalization mode: {norm!r}")
    if form == "from_real" and x.dtype.is_complex:
        raise RuntimeError(f"expected a real input tensor, but got {x.dtype}")
    if float_type(x).to_real() not in (dtypes.float32, dtypes.float64):
        raise RuntimeError(f"Unsupported dtype {x.dtype}")
    x, sizes = x.to(float_type(x)), []
    for dim, length in zip(dims, lengths):
        halved, present = form == "to_real" and dim == dims[-1], int(x.shape[dim])
        if length is None:
            length = 2 * (present - 1) if halved else present
        if length < 1:
            raise RuntimeError(f"Invalid number of data points ({length}) specified")
        extra = (length // 2 + 1 if halved else length) - present
        x = ir.pad(x, [(0, extra if other == dim else 0) for other in range(x.ndim)])
        sizes.append(length)
    steps = [(dim, size, form if dim == dims[-1] else "complex") for dim, size in zip(dims, sizes)]
    for dim, size, own in steps if form == "to_real" else reversed(steps):
        scale = size ** -(1 - NORMS[norm] if inverse else NORMS[norm])
        x = ir.fourier(
            x if own == "from_real" else x.to(x.dtype.to_complex()), dim, size, own, inverse, scale
        )
    return x


def _centred(window: Value | None, length: int, n_fft: int, dtype: dtypes.dtype) -> Value:
    if not 0 < length <= n_fft:
        raise RuntimeError(f"expected 0 < win_length <= n_fft, but got {length} and {n_fft}")
    window = ir.full((length,), 1, dtype.to_real()) if window is None else window
    if window.shape != (length,):
        raise RuntimeError(f"expected a 1D window of size win_length={length}, not {list(window.shape)}")
    return ir.pad(window, [((n_fft - length) // 2, (n_fft - length + 1) // 2)])


def _frames(samples: Index, count: Index, n_fft: int, hop: int) -> ir.Windows:
    if hop <= 0:
        raise RuntimeError(f"expected hop_length > 0, but got {hop}")
    return ir.Windows((samples,), (n_fft,), (hop,), (1,), (0,), (count,))


def _rows_last(layouts: object, shape: Sequence[int]) -> tuple[int, ...]:
    """Each frame's spectrum lies together, as in PyTorch."""
    return (*range(len(shape) - 2), len(shape) - 1, len(shape) - 2)


@composite(name="stft", keeps_layout=_rows_last)
def _spectra(
    input: Value, n_fft: int, hop: int, length: int, window: Value | None, normalized: bool, onesided: bool
) -> Value:
    if not 0 < n_fft <= input.shape[-1]:
        raise RuntimeError(f"expected 0 < n_fft <= {input.shape[-1]}, but got n_fft={n_fft}")
    frames = _frames(input.shape[-1], (input.shape[-1] - n_fft) // max(hop, 1) + 1, n_fft, hop)
    x = frames.read(input).mT * _centred(window, length, n_fft, input.dtype)
    norm, form = "ortho" if normalized else None, "from_real" if onesided else "complex"
    return transformed(x, [None], [x.ndim - 1], norm, form, False).mT


@publish()
def stft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
    align_to_window: bool | None = None,
) -> Tensor:
    """Transform overlapping frames of signals, into [..., frequency, frame]."""
    from braze.nn.functional import pad

    if input.ndim not in (1, 2) or not input.dtype.is_inexact:
        raise RuntimeError(f"stft: expected 1D or 2D floats, not {input.dtype} {list(input.shape)}")
    real = not input.dtype.is_complex and (window is None or not window.dtype.is_complex)
    if return_complex is None and real:
        raise RuntimeError("stft requires the return_complex parameter be given for real inputs")
    if onesided and not real:
        raise RuntimeError("stft: Cannot have onesided output if window or input is complex")
    if center and align_to_window is not None:
        raise RuntimeError("stft: align_to_window should only be set when center = false.")
    if window is None:
        warnings.warn("A window was not provided. A rectangular window will be applied.", stacklevel=3)
    hop, length = (
        n_fft // 4 if hop_length is None else hop_length,
        n_fft if win_length is None else win_length,
    )
    if center:
        input = pad(input[None], (n_fft // 2, n_fft // 2), pad_mode)[0]
    elif align_to_window:
        input = pad(input, ((n_fft - length) // 2, (n_fft - length) // 2))
    result = _spectra(input, n_fft, hop, length, window, normalized, real if onesided is None else onesided)
    return view_as_real(result) if return_complex is False else result


@publish()
@composite
def istft(
    input: Value,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Value | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: Index | None = None,
    return_complex: bool = False,
) -> Value:
    """Recover signals from their `stft`, by least squares."""
    if input.ndim not in (2, 3) or not input.dtype.is_complex or input.numel() == 0:
        raise RuntimeError(f"expected 2D or 3D complex spectra, not {input.dtype} {list(input.shape)}")
    hop, width = n_fft // 4 if hop_length is None else hop_length, n_fft if win_length is None else win_length
    *_, terms, count = input.shape
    onesided = terms != n_fft if onesided is None else onesided
    if terms != (n_fft // 2 + 1 if onesided else n_fft) or hop > width:
        raise RuntimeError(
            f"{terms} frequencies and a hop of {hop} do not suit n_fft={n_fft}, window {width}"
        )
    taper = _centred(window, width, n_fft, input.dtype)
    if (onesided and return_complex) or (taper.dtype.is_complex and not return_complex):
        raise RuntimeError("a complex window needs return_complex, and that needs both sides of the spectrum")
    samples, form = n_fft + hop * (count - 1), "complex" if return_complex else "to_real"
    frames = _frames(samples, count, n_fft, hop)
    x = transformed(input.mT, [n_fft], [input.ndim - 1], "ortho" if normalized else None, form, True)
    start = n_fft // 2 * center
    wanted = samples - 2 * start if length is None else length
    signal, envelope = (
        frames.add_up(own).narrow(-1, start, min(wanted, samples - start))
        for own in ((x * taper).mT, (taper * taper).unsqueeze(1).expand((n_fft, count)))
    )
    signal = ir.check(signal / envelope, ir.abs(envelope) < 1e-11, NO_OVERLAP)
    return ir.pad(signal, [*[(0, 0)] * (signal.ndim - 1), (0, wanted - signal.shape[-1])])
