"""What libraries ask of `torch` beyond tensors and layers. Nothing here loads until one of them asks."""
