"""The handle that registering a hook returns."""

from braze.autograd.api import RemovableHandle as RemovableHandle
