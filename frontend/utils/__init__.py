"""Utilities. Each submodule loads on first use."""

from braze.compat.spellings import extend as _extend

_extend(__name__)
