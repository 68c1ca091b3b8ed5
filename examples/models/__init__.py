"""The network that `train_gpt.py` trains. The benchmarks run the same file on braze and on PyTorch."""
