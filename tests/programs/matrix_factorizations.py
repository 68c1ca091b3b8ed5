"""Inverse, determinant, linear systems, SVD, QR, Cholesky and eigenvalues."""

import torch

torch.manual_seed(16)


def same(left, right):
    return torch.allclose(left, right, atol=1e-4)


a = torch.tensor([[4.0, 7.0], [2.0, 6.125]])
print(torch.inverse(a))
print(same(a.inverse() @ a, torch.eye(2)), same(torch.linalg.inv(a), a.inverse()))
print(torch.det(a), torch.linalg.det(a.t()), torch.logdet(a))
print(torch.linalg.solve(a, torch.tensor([1.0, 2.0])))
print(torch.linalg.matrix_power(a, 3))
batch = torch.rand(2, 3, 3) + 2 * torch.eye(3)
print(batch.inverse())

# Singular vectors and Q are unique only up to sign, so signs are never printed.
tall = torch.randn(4, 3)
u, s, v = torch.svd(tall)
print(u.shape, s, v.shape, same(u @ torch.diag(s) @ v.t(), tall))
print(v.abs())
full = torch.linalg.svd(tall)
print(full.U.shape, full.S, full.Vh.shape, same(full.U.T @ full.U, torch.eye(4)))
print(torch.linalg.svdvals(a), torch.linalg.matrix_rank(torch.ones(3, 3)))
print(torch.linalg.pinv(tall), same(torch.pinverse(tall) @ tall, torch.eye(3)))
print(torch.linalg.lstsq(tall, torch.ones(4, 1)).solution)
q, r = torch.linalg.qr(tall)
print(q.shape, r.abs(), same(q @ r, tall))

symmetric = torch.tensor([[4.0, 2.0, 1.0], [2.0, 5.0, 3.0], [1.0, 3.0, 6.0]])
print(torch.linalg.cholesky(symmetric))
values, vectors = torch.linalg.eigh(symmetric)
print(values, same(symmetric @ vectors, vectors * values))
print(torch.linalg.norm(a), torch.linalg.norm(a, 2), torch.linalg.vector_norm(a, 1))
print(torch.linalg.cross(symmetric[0], symmetric[1]))

tracked = a.clone().requires_grad_()
tracked.inverse().trace().backward()
print(tracked.grad)

for label, attempt in [
    ("singular", lambda: torch.inverse(torch.ones(2, 2)).tolist()),
    ("not square", lambda: torch.inverse(tall)),
    ("not positive definite", lambda: torch.linalg.cholesky(-symmetric).tolist()),
]:
    try:
        attempt()
    except torch.linalg.LinAlgError:
        print(label, "LinAlgError")
    except Exception as error:
        print(label, type(error).__name__)
