"""A tiny T5 from transformers: loss, a gradient and beam search."""

import torch
from transformers import T5Config, T5ForConditionalGeneration

torch.manual_seed(0)
config = T5Config(
    vocab_size=97,
    d_model=32,
    d_kv=8,
    d_ff=64,
    num_layers=2,
    num_heads=4,
    decoder_start_token_id=0,
    initializer_factor=1.5,
)
model = T5ForConditionalGeneration(config).eval()
ids = torch.tensor([[5, 6, 7, 1, 0], [9, 8, 7, 6, 1]])
inputs = {"input_ids": ids, "attention_mask": (ids != 0).long()}
loss = model(**inputs, labels=torch.tensor([[3, 4, 1], [8, 1, -100]])).loss
loss.backward()
print(round(loss.item(), 3), round(model.shared.weight.grad.norm().item(), 2))
print(model.generate(**inputs, max_new_tokens=6, num_beams=2, no_repeat_ngram_size=1).tolist())
