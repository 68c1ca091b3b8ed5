"""Special functions, each an approximation in elementwise primitives."""
