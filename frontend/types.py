"""Names for annotations."""

from braze.core.tensor.devices import DeviceLike

Device = DeviceLike
Number = int | float | bool
