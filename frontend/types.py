"""Names for annotations."""

from braze.devices import DeviceLike

Device = DeviceLike
Number = int | float | bool
