"""Gradients. The core loads parts of this package first, so `braze/__init__.py` adds the public names."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from braze.autograd.public import *
