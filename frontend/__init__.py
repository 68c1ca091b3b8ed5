"""braze: a lazy tensor compiler with PyTorch's API."""

import importlib as _importlib
import math as _math
import sys as _sys
import typing as _typing

if _sys.platform == "win32":
    raise ImportError("braze does not support Windows, since it needs POSIX threads and memory; use WSL 2")

from braze.runtime import collector as _collector

# isort: split
from braze import backends, ops, autograd
from braze.compat import former_paths as _former_paths
from braze.compat import spellings as _spellings
from braze.compat import switches as _switches
from braze.compat.switches import (
    are_deterministic_algorithms_enabled,
    get_float32_matmul_precision,
    is_deterministic_algorithms_warn_only_enabled,
    set_float32_matmul_precision,
    use_deterministic_algorithms,
)
from braze.core.recording import registry as _registry
from braze.core.tensor import constants as _constants
from braze.core.tensor.constants import layout, memory_format
from braze.core.tensor.devices import device
from braze.core.tensor.modes import (
    enable_grad,
    inference_mode,
    is_grad_enabled,
    is_inference_mode_enabled,
    no_grad,
    set_grad_enabled,
)
from braze.core.tensor.size import Size
from braze.core.tensor.tensors import Tensor
from braze.ir.dtypes import bfloat16, dtype, float16, float32, float64, int8, int16, int32, int64, uint8
from braze.ir.dtypes import bool_ as _bool
from braze.runtime.memory import OutOfMemoryError
from braze.torch_version import TorchVersion as _Version

__version__ = _Version("0.1.0")

vars(backends).update(_switches.BACKEND_FLAGS)
_spellings.extend(backends.__name__)
# Set by name, since several would hide Python's own in this file.
globals().update(_registry.functions)
globals().update(bool=_bool, half=float16, float=float32, double=float64, short=int16, int=int32, long=int64)
globals().update(_constants.CONSTANTS, e=_math.e, inf=_math.inf, nan=_math.nan, pi=_math.pi, newaxis=None)

# Names that load with the module that defines them, which keeps `import braze` quick.
_DEFINED_IN = {
    **dict.fromkeys(("autocast", "GradScaler", "is_autocast_enabled", "get_autocast_dtype"), "amp"),
    **dict.fromkeys(("load", "save"), "serialization"),
    **dict.fromkeys(("cpu", "mps", "xpu"), "compat.other_devices"),
    **dict.fromkeys(("pca_lowrank", "svd_lowrank"), "linalg.low_rank"),
    # The layer functions whose arguments are the same under both names.
    **dict.fromkeys(
        (
            "adaptive_avg_pool1d", "avg_pool1d", "bilinear", "celu", "channel_shuffle", "conv1d", "conv2d",
            "conv3d", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d", "cosine_similarity",
            "group_norm", "hardshrink", "layer_norm", "max_pool1d", "max_pool2d", "max_pool3d",
            "pairwise_distance", "pdist", "pixel_shuffle", "pixel_unshuffle", "prelu", "rms_norm", "selu",
            "threshold",
        ),
        "nn.functional",
    ),
    **dict.fromkeys(("dropout", "embedding"), "nn.functional.reordered"),
    "Tag": "_ops",
    "_grouped_mm": "nn.functional.grouped",
    "get_autocast_gpu_dtype": "amp.autocast_mode",
    **dict.fromkeys(("is_anomaly_enabled", "is_anomaly_check_nan_enabled"), "autograd.anomalies"),
    **{f"sparse_{kind}_tensor": "sparse.creation" for kind in ("coo", "csr", "csc", "compressed")},
    **dict.fromkeys(("dsmm", "spmm"), "sparse.products"),
    **dict.fromkeys(("install", "load_ipython_extension"), "compat.standing_in"),
    "compile": "compiler",
    "quantize": "nn.utils.quantization",
    "vmap": "func",
}  # fmt: skip


_SUBPACKAGES = (
    "accelerator", "amp", "compiler", "cuda", "debug", "distributed", "distributions", "extend", "fft",
    "func", "library", "linalg", "multiprocessing", "nn", "optim", "overrides", "profiler", "random",
    "return_types", "serialization", "signal", "sparse", "special", "storage", "testing", "types", "utils",
    "version",
)  # fmt: skip
_INTERNAL = (*_spellings.INTERNAL, "ops")
__all__ = [name for name in globals() if name[0] != "_" and name not in _INTERNAL]


def __dir__() -> list[str]:
    return [*{*globals(), *_registry.functions, *_DEFINED_IN, *_SUBPACKAGES}]


def __getattr__(name: str) -> _typing.Any:
    if name in _registry.functions:
        return _registry.functions[name]
    if name in _DEFINED_IN:
        return getattr(_importlib.import_module(f"braze.{_DEFINED_IN[name]}"), name)
    return _spellings.supplied(__name__, name)
