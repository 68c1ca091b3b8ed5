"""Neural network layers."""

from braze.nn import attention, common_types, functional, init, modules, parallel, parameter, utils
from braze.nn.modules import *
from braze.nn.modules import utils as _layer_utils  # After the star, which would let it hide `nn.utils`.
from braze.nn.parallel import DataParallel
from braze.nn.parameter import Buffer, Parameter, UninitializedBuffer, UninitializedParameter
from braze.core.tensor.pickled_names import shared_with_torch as _shared_with_torch

for _kind in [*globals().values(), modules.linear.NonDynamicallyQuantizableLinear]:
    if isinstance(_kind, type) and issubclass(_kind, modules.Module):
        modules.members.built_in[_kind] = vars(_kind)
        _shared_with_torch(_kind)
del _kind
