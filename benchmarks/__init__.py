"""Time braze against eager PyTorch, torch.compile and jax.jit. Run `python -m benchmarks --help`."""
