"""Integer // and % round toward minus infinity; fmod and trunc division round toward zero."""

import torch

a = torch.tensor([11, -11, 11, -11, 12, -12, 0, -1])
b = torch.tensor([4, 4, -4, -4, 4, 4, -4, 9])
for dtype in (torch.int64, torch.int32, torch.int8):
    p, q = a.to(dtype), b.to(dtype)
    print("floor", (p // q).tolist(), "remainder", (p % q).tolist())
print("trunc", torch.div(a, b, rounding_mode="trunc").tolist())
print("fmod", torch.fmod(a, b).tolist())
print("rebuilds", torch.equal(a // b * b + a % b, a))
print("power of two", (a // 8).tolist(), (a % 8).tolist())
print("negative constant", (a // -3).tolist(), (a % -3).tolist())
print("constant on the left", (-7 // b).tolist(), (-7 % b).tolist())
i = torch.arange(7)
print("shifted range", ((i - 4) // 3).tolist(), ((i - 4) % 3).tolist())
print("descending range", ((2 - 3 * i) // 2).tolist())
print("wrapped lookup", (i * 10)[(i - 2) % 7].tolist())
print("divide then multiply", (a // 4 * 4).tolist())
print("true division", (a / b).tolist())
try:
    print("by zero", (a // (b - 4)).tolist())
except Exception as error:
    print("by zero", type(error).__name__)
