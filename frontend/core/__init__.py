"""The engine. `tensor`, `recording` and `backward` each import only those before them, and no op."""
