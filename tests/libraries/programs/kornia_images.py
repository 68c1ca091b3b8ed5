"""Kornia filters, warps and augments images, with gradients."""

import kornia
import torch

torch.manual_seed(0)
image = torch.rand(2, 3, 24, 24, requires_grad=True)
augment = kornia.augmentation.AugmentationSequential(
    kornia.augmentation.RandomAffine(20, p=1), kornia.augmentation.ColorJiggle(0.1, 0.1, 0.1, 0.1, p=1)
)
results = [
    kornia.filters.gaussian_blur2d(image, (5, 5), (1.5, 1.5)),
    kornia.filters.sobel(image),
    kornia.color.rgb_to_lab(image),
    kornia.geometry.rotate(image, torch.tensor([30.0, 45.0])),
    kornia.morphology.dilation(image, torch.ones(3, 3)),
    augment(image),
]
sum(result.mean() for result in results).backward()
print([round(result.mean().item(), 3) for result in results], round(image.grad.abs().sum().item(), 1))
