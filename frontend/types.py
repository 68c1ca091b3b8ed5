"""Names for annotations."""

from braze.compat.spellings import extend
from braze.core.tensor.devices import DeviceLike

Device = DeviceLike
Number = int | float | bool


extend(__name__)
