"""A differential fuzzer: random programs, run on each backend and judged against PyTorch."""
