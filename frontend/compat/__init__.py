"""Standing in for PyTorch, and for earlier versions of braze."""
