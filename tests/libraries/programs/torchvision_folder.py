"""torchvision's ImageFolder, classic transforms and a ResNet-18."""

import pathlib
import tempfile

import numpy as np
import torch
from PIL import Image
from torchvision import datasets, models, transforms, utils

torch.manual_seed(0)
steps = [
    transforms.RandomResizedCrop(32),
    transforms.RandomHorizontalFlip(),
    transforms.ColorJitter(0.2, 0.2),
    transforms.ToTensor(),
    transforms.Normalize([0.5] * 3, [0.25] * 3),
    transforms.RandomErasing(),
]
with tempfile.TemporaryDirectory() as folder:
    for n, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (8, 48, 40, 3), np.uint8)):
        pathlib.Path(folder, str(n % 2)).mkdir(exist_ok=True)
        Image.fromarray(pixels).save(f"{folder}/{n % 2}/{n}.png")
    data = datasets.ImageFolder(folder, transforms.Compose(steps))
    ((images, labels),) = torch.utils.data.DataLoader(data, 8, shuffle=True, num_workers=1)
print(labels.tolist(), round(images.std().item(), 4), tuple(utils.make_grid(images, 4).shape))
print(round(torch.nn.functional.cross_entropy(models.resnet18(num_classes=2)(images), labels).item(), 3))
