"""torchvision's v2 transforms on an image with boxes and a mask, which are subclasses of Tensor."""

import torch
from torchvision import tv_tensors
from torchvision.transforms import v2

torch.manual_seed(0)
sample = {
    "image": tv_tensors.Image(torch.randint(0, 256, (3, 48, 40), dtype=torch.uint8)),
    "boxes": tv_tensors.BoundingBoxes([[4.0, 6, 20, 30]], format="XYXY", canvas_size=(48, 40)),
    "mask": tv_tensors.Mask(torch.randint(0, 3, (48, 40), dtype=torch.uint8)),
}
steps = [
    v2.RandomResizedCrop(32),
    v2.RandomHorizontalFlip(1),
    v2.ColorJitter(0.2, 0.2, 0.2, 0.1),
    v2.RandomRotation(20),
    v2.ToDtype({tv_tensors.Image: torch.float32, "others": None}, scale=True),
]
for name, value in v2.Compose(steps)(sample).items():
    print(name, type(value).__name__, type(value.clone()).__name__, round(value.float().mean().item(), 3))
print(type(sample["boxes"].to(torch.float64)).__name__, type(sample["boxes"] + 1).__name__)
