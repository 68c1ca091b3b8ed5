"""Neural network layers."""

from braze.nn import functional, init, modules, parameter
from braze.nn.modules import *
from braze.nn.parameter import Buffer, Parameter, UninitializedBuffer, UninitializedParameter
