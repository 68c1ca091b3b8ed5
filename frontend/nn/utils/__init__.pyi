# Written by `make stubs`.
# ruff: noqa
# fmt: off
# mypy: disable-error-code=override
from . import clip_grad as clip_grad
from . import convert_parameters as convert_parameters
from . import fusion as fusion
from . import init as init
from . import memory_format as memory_format
from . import parametrizations as parametrizations
from . import parametrize as parametrize
from . import prune as prune
from . import pruning_hooks as pruning_hooks
from . import pruning_methods as pruning_methods
from . import quantization as quantization
from . import reparametrization as reparametrization
from . import rnn as rnn
from braze.nn.utils.spectral_norm import spectral_norm as spectral_norm
from braze.nn.utils.weight_norm import weight_norm as weight_norm
from braze.nn.utils.clip_grad import clip_grad_norm as clip_grad_norm
from braze.nn.utils.clip_grad import clip_grad_norm_ as clip_grad_norm_
from braze.nn.utils.clip_grad import clip_grad_value_ as clip_grad_value_
from braze.nn.utils.clip_grad import clip_grads_with_norm_ as clip_grads_with_norm_
from braze.nn.utils.clip_grad import get_total_norm as get_total_norm
from braze.nn.utils.convert_parameters import parameters_to_vector as parameters_to_vector
from braze.nn.utils.convert_parameters import vector_to_parameters as vector_to_parameters
from braze.nn.utils.fusion import fuse_conv_bn_eval as fuse_conv_bn_eval
from braze.nn.utils.fusion import fuse_conv_bn_weights as fuse_conv_bn_weights
from braze.nn.utils.fusion import fuse_linear_bn_eval as fuse_linear_bn_eval
from braze.nn.utils.fusion import fuse_linear_bn_weights as fuse_linear_bn_weights
from braze.nn.utils.init import skip_init as skip_init
from braze.nn.utils.memory_format import convert_conv2d_weight_memory_format as convert_conv2d_weight_memory_format
from braze.nn.utils.memory_format import convert_conv3d_weight_memory_format as convert_conv3d_weight_memory_format
from braze.nn.utils.spectral_norm import remove_spectral_norm as remove_spectral_norm
from braze.nn.utils.weight_norm import remove_weight_norm as remove_weight_norm
