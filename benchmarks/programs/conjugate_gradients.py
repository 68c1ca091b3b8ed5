"""Conjugate gradients on systems of many sizes, each stopped by a test on its residual."""

import random

import torch

random.seed(0)
torch.manual_seed(0)
for problem in range(400):
    size = random.randint(40, 300)
    factor = torch.randn(size, size, dtype=torch.float64)
    matrix, goal = factor @ factor.T / size + 0.1 * torch.eye(size), torch.randn(size, dtype=torch.float64)
    x, residual = torch.zeros_like(goal), goal.clone()
    direction, norm = residual.clone(), residual @ residual
    while norm.sqrt() > 1e-9:
        image = matrix @ direction
        step = norm / (direction @ image)
        x += step * direction
        residual -= step * image
        previous, norm = norm, residual @ residual
        direction = residual + norm / previous * direction
    if problem < 3:
        print(size, f"{x.norm().item():.4f}")
