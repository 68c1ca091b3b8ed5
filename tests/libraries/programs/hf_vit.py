"""A tiny ViT from transformers, fed by its image processor."""

import numpy as np
import torch
from PIL import Image
from transformers import ViTConfig, ViTForImageClassification, ViTImageProcessor

torch.manual_seed(0)
config = ViTConfig(
    hidden_size=32,
    num_hidden_layers=2,
    num_attention_heads=4,
    intermediate_size=64,
    image_size=32,
    patch_size=8,
    num_labels=4,
    initializer_range=0.3,
)
model = ViTForImageClassification(config).eval()
image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (48, 40, 3), np.uint8))
inputs = ViTImageProcessor(size={"height": 32, "width": 32})([image], return_tensors="pt")
print(round(inputs["pixel_values"].abs().mean().item(), 4))
with torch.no_grad():
    print([round(x, 3) for x in model(**inputs).logits[0].tolist()])
