# Written by `make stubs`.
# ruff: noqa
# fmt: off
# mypy: disable-error-code=override
from . import autocast_mode as autocast_mode
from . import grad_scaler as grad_scaler
from braze.amp.autocast_mode import autocast as autocast
from braze.amp.autocast_mode import custom_bwd as custom_bwd
from braze.amp.autocast_mode import custom_fwd as custom_fwd
from braze.amp.autocast_mode import get_autocast_dtype as get_autocast_dtype
from braze.amp.autocast_mode import is_autocast_available as is_autocast_available
from braze.amp.autocast_mode import is_autocast_enabled as is_autocast_enabled
from braze.amp.grad_scaler import GradScaler as GradScaler
