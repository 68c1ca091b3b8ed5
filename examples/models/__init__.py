"""The networks of the examples. `python -m benchmarks` runs the same files on braze and on PyTorch."""
