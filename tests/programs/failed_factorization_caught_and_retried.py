"""A handler around a factorization catches its failure, so that a retry with more jitter succeeds."""

import torch

points = torch.tensor([[1.0, 1.0], [2.0, 2.0], [3.0, 3.0]], dtype=torch.float64)
covariance = points.T @ points - 0.005 * torch.eye(2, dtype=torch.float64)
for jitter in 0.0, 1e-3, 1e-2, 1e-1:
    try:
        factor = torch.linalg.cholesky(covariance + jitter * torch.eye(2, dtype=torch.float64))
        break
    except torch.linalg.LinAlgError:
        print("failed with", jitter)
print("used", jitter)
print("factor", [f"{v:.4f}" for v in factor.flatten().tolist()])
