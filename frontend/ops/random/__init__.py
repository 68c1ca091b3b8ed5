"""Generators, and the draws that give PyTorch's numbers for a seed."""
