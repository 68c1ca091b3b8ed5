"""Element-wise mathematics, rounding, clamping, activations and special values."""

import torch
import torch.nn.functional as F

torch.manual_seed(4)

signed = torch.tensor([-2.5, -0.75, 0.0, 0.5, 1.5, 3.25])
for name in (
    "abs",
    "neg",
    "sign",
    "ceil",
    "floor",
    "round",
    "trunc",
    "frac",
    "square",
    "exp",
    "expm1",
    "sin",
    "cos",
    "tan",
    "atan",
    "sinh",
    "cosh",
    "tanh",
    "sigmoid",
    "relu",
    "erf",
):
    result = getattr(torch, name)(signed)
    as_method = getattr(signed, name)()
    in_place = getattr(signed.clone(), name + "_")()
    print(name, result, torch.allclose(result, as_method), torch.allclose(result, in_place))

positive = torch.tensor([0.25, 1.0, 2.0, 10.0])
for name in ("sqrt", "rsqrt", "log", "log2", "log10", "log1p", "reciprocal"):
    print(name, getattr(torch, name)(positive))
unit = torch.tensor([-1.0, -0.5, 0.0, 0.5])
print(torch.asin(unit), torch.acos(unit), torch.atan2(unit, positive))

# Integer input gives floating-point output where the function calls for it.
print(torch.sin(torch.full((3, 2), 42)))
print(torch.sqrt(torch.tensor([1, 4, 9])), torch.abs(torch.tensor([-3, 3])))

# fmod follows the sign of the dividend, remainder that of the divisor.
n = torch.tensor([-7, -1, 4, 8])
print(torch.fmod(n, 3), torch.remainder(n, 3), n % -3)
print(torch.pow(positive, 0.5), torch.pow(2, unit), torch.pow(positive, unit))
print(torch.lerp(unit, positive, 0.5), torch.addcmul(unit, positive, positive, value=0.1))

steps = torch.arange(6).view(2, 3)
print(torch.clamp(steps, min=2, max=4))
print(signed.clamp(min=0), signed.clamp(max=1), signed.clone().clamp_(-1, 1))

# Out-of-domain input gives nan or inf instead of an exception.
noise = torch.randn(4)
roots = torch.sqrt(noise)
print(noise, roots, roots.isnan())
edges = torch.tensor([1.0, -1.0, 0.0]) / 0
print(edges, torch.isinf(edges), torch.isfinite(edges), torch.log(torch.tensor(0.0)))

print(F.softmax(torch.tensor([0.2970, 0.1430, 0.1812]), dim=0))
scores = torch.rand(2, 3)
print(F.softmax(scores, dim=1), scores.softmax(0), F.log_softmax(scores, dim=-1), sep="\n")
print(F.softmax(torch.tensor([1000.0, 1000.0]), dim=0))

# The size of the values decides between fixed and scientific notation.
print(torch.tensor([1e-5, 1.0]), torch.tensor([1e9, 2e9]), torch.tensor([100.5, 1.25]))
print(torch.arange(2000))
