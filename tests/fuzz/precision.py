"""Compute one of PyTorch's operations more precisely than its own kernel does.

Some of those kernels add term by term, and are further from the truth than a few ulps of noise reach.
"""

import torch

aten = torch.ops.aten


def _variance(x, dim=None, *, correction=None, keepdim=False):
    squares = (x - x.mean(dim, True)).square().sum(dim, keepdim)
    return squares / max(x.numel() // squares.numel() - (1 if correction is None else correction), 0)


def _batch_norm(x, weight, bias, running_mean, running_variance, training, momentum, eps):
    if not training:
        return aten.native_batch_norm(x, weight, bias, running_mean, running_variance, False, momentum, eps)
    dims = [0, *range(2, x.ndim)]
    mean, variance = x.mean(dims), _variance(x, dims, correction=0)
    if running_mean is not None:
        running_mean.lerp_(mean, momentum)
        running_variance.lerp_(_variance(x, dims), momentum)
    result, *_ = aten.native_batch_norm(x, weight, bias, mean, variance, False, momentum, eps)
    return result, mean, (variance + eps).rsqrt()


# No type is wider than float64, but `sum` adds in a cascade. Where few values repeat, the errors of
# PyTorch's own variance all lean one way: 169 ulps over 2,178 elements.
WITH_CASCADES = {
    aten.var.correction: _variance,
    aten.std.correction: lambda *arguments, **options: _variance(*arguments, **options).sqrt(),
    aten.native_batch_norm.default: _batch_norm,
}


def precisely(operation, *arguments, **options):
    given = [*arguments, *options.values()]
    dtype, *others = {x.dtype for x in given if isinstance(x, torch.Tensor)} or {torch.bool}
    if others or not dtype.is_floating_point or any(isinstance(x, torch.dtype) for x in given):
        return operation(*arguments, **options)
    if dtype is torch.float64 and operation in WITH_CASCADES and arguments[0].numel():
        return WITH_CASCADES[operation](*arguments, **options)
    wide = [x.double() if isinstance(x, torch.Tensor) else x for x in given]
    result = operation(*wide[: len(arguments)], **dict(zip(options, wide[len(arguments) :])))
    if operation is aten.native_batch_norm.default and arguments[3] is not None:
        for statistic, updated in zip(arguments[3:5], wide[3:5]):
            statistic.copy_(updated)
    results = result if isinstance(result, tuple) else (result,)
    narrow = [x.to(dtype) if getattr(x, "dtype", None) is torch.float64 else x for x in results]
    return tuple(narrow) if isinstance(result, tuple) else narrow[0]
