"""The operations that graphs are made of, by family."""
