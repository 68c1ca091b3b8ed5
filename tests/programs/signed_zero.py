"""The sign of a zero follows IEEE 754 through arithmetic and rounding, as a later division shows."""

import torch


def show(label, value):
    print(label, (1 / value).tolist())


z = torch.tensor([0.0, -0.0])
show("as given", z)
show("negated", -z)
show("plus zero", z + 0.0)
show("plus zeros tensor", z + torch.zeros(2))
show("minus zero", z - 0.0)
show("zeros minus", torch.zeros(2) - z)
show("times minus one", z * -1)
show("absolute", z.abs())
show("square root", z.sqrt())
small = torch.tensor([0.25, -0.25])
show("times positive zero", small * 0.0)
show("times negative zero", small * -0.0)
show("truncated", small.trunc())
show("rounded", small.round())
show("ceiling", small.ceil())
show("filled", torch.full((2,), -0.0))
print("sign bit", torch.signbit(z).tolist())
print("copied sign", torch.copysign(torch.ones(2), z).tolist())
print("angle", torch.atan2(z, -torch.ones(2)).tolist())
print("compare", (z == 0).tolist(), z.bool().tolist())
