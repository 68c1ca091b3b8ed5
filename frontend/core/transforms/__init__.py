"""`vmap` and forward mode, beneath the public functions: what a call or a write does to a wrapped tensor."""
