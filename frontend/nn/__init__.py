"""Neural network layers."""

from braze.nn import attention, common_types, functional, init, modules, parallel, parameter, utils
from braze.nn.modules import *
from braze.nn.modules import utils as _layer_utils  # After the star, which would let it hide `nn.utils`.
from braze.nn.parallel import DataParallel
from braze.nn.parameter import Buffer, Parameter, UninitializedBuffer, UninitializedParameter
