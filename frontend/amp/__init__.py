"""Mixed precision."""

from braze.amp.autocast_mode import (
    autocast,
    custom_bwd,
    custom_fwd,
    get_autocast_dtype,
    is_autocast_available,
    is_autocast_enabled,
)
from braze.amp.grad_scaler import GradScaler
