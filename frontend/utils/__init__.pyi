# Written by `make stubs`.
# ruff: noqa
# fmt: off
# mypy: disable-error-code=override
from . import _pytree as _pytree
from . import checkpoint as checkpoint
from . import data as data
from . import dlpack as dlpack
from . import hooks as hooks
from . import safetensors as safetensors
from . import tensorboard as tensorboard
