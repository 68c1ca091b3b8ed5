"""Kernels as LLVM IR with explicit vectors, compiled by llvmlite without its optimiser."""
