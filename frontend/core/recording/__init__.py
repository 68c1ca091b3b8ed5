"""How a call on tensors becomes a pending node and a tape entry, and how views and writes do."""
