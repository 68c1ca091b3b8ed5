"""The Tensor class constructor, typed constructors, dtype conversion and devices."""

import torch

torch.manual_seed(2)

# Integers passed to the class are sizes; a sequence is data, always made float32.
print(torch.Tensor(3, 4).size(), torch.Tensor(3, 7).dtype, torch.Tensor(3).shape)
print(torch.Tensor(), torch.Tensor([3]), torch.tensor(3), torch.tensor([3]))
print(torch.Tensor(torch.Size([2, 3])).shape, torch.Tensor((2, 3)))
print(torch.Tensor([[2, 5], [4, 3], [1, 5]]))
cube = torch.Tensor([[[1, 2, 3, 4], [2, 6, 8, 1], [4, 8, 10, 2]], [[0, 2, 7, 6], [1, 9, 3, 2], [1, 2, 3, 4]]])
print(cube, cube.size())
source = torch.rand(2, 6)
wrapped = torch.Tensor(source)
wrapped[0, 0] = -1
print(source)

for kind in (
    torch.FloatTensor,
    torch.DoubleTensor,
    torch.HalfTensor,
    torch.ByteTensor,
    torch.CharTensor,
    torch.ShortTensor,
    torch.IntTensor,
    torch.LongTensor,
    torch.BoolTensor,
):
    t = kind(range(5))
    print(t, t.type().split(".")[-1], t.element_size(), t.is_floating_point())
    print(kind(2, 3).shape, isinstance(t, kind), isinstance(t, torch.FloatTensor), type(t).__name__)

x = torch.tensor([0.0, 1.75, 2.5, 100.25])
print(x.type(torch.LongTensor), x.type(torch.float64), x.type("torch.IntTensor"))
for method in ("float", "double", "half", "byte", "char", "short", "int", "long", "bool"):
    print(method, getattr(x, method)())
print((-x).long(), x.type_as(torch.IntTensor([1])), x.to(torch.int16), x.to(x.double()))
print(torch.float, torch.double, torch.half, torch.short, torch.int, torch.long)
print(torch.get_default_dtype(), x.float() is x, x.to("cpu") is x)

# Mixed operands are promoted; small integers wrap around.
ints = torch.IntTensor([1, 2])
print(ints + 1, ints + 0.5, ints / 2, ints + ints.long(), ints * torch.DoubleTensor([2]))
print(torch.ByteTensor([250]) + 10, torch.CharTensor([127]) + 1)

cpu = torch.device("cpu")
print(x.device, repr(x.device), x.device == cpu, x.device.type, x.is_cuda)
print(repr(torch.device("cuda", 0)), torch.device("cuda:1").index)
print(x.cpu(), x.to(cpu), x.to("cpu", torch.double), torch.ones_like(x, device=cpu))

device = "cuda" if torch.cuda.is_available() else "cpu"
total = torch.tensor([1, 2, 3], device=device) + torch.Tensor([4, 5, 6]).to(device)
print(total.cpu())
if torch.cuda.is_available():
    on_gpu = x.cuda() + torch.ones_like(x, device=torch.device("cuda"))
    assert on_gpu.device.type == "cuda"
    assert torch.equal(on_gpu.to("cpu", torch.double), x.double() + 1)
    assert torch.cuda.FloatTensor(range(5)).is_cuda
print(
    [
        hasattr(torch.cuda, name + "Tensor")
        for name in ("Float", "Double", "Half", "Byte", "Char", "Short", "Int", "Long")
    ]
)
