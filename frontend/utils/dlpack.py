"""Exchanging tensors with other libraries through DLPack."""

from braze.ops.dlpack import from_dlpack, to_dlpack

__all__ = ["from_dlpack", "to_dlpack"]
