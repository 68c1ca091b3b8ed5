"""Kernels as Triton source. Only `compiler` and `interpreter` import Triton itself."""
