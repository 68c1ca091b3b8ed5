"""Where braze 0.1 defined these, and where its pickles look for them."""

from braze.nn.utils.spectral_norm import SpectralNorm, as_matrix, remove_spectral_norm, spectral_norm
from braze.nn.utils.weight_norm import WeightNorm, _Recomputed, lengths, remove_weight_norm, weight_norm

__all__ = [
    "SpectralNorm", "WeightNorm", "_Recomputed", "as_matrix", "lengths", "remove_spectral_norm",
    "remove_weight_norm", "spectral_norm", "weight_norm",
]  # fmt: skip
