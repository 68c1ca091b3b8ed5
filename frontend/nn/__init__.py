"""Neural network layers."""

from braze.nn import functional, init, modules, parallel, parameter, utils
from braze.nn.modules import *
from braze.nn.parallel import DataParallel
from braze.nn.parameter import Buffer, Parameter, UninitializedBuffer, UninitializedParameter
