"""A tiny GPT-2 from transformers: logits, then greedy, sampled and beam generation."""

import torch
from transformers import GPT2Config, GPT2LMHeadModel

torch.manual_seed(0)
config = GPT2Config(
    vocab_size=97,
    n_positions=64,
    n_embd=32,
    n_layer=2,
    n_head=4,
    initializer_range=0.3,
    bos_token_id=1,
    eos_token_id=2,
    pad_token_id=0,
)
model = GPT2LMHeadModel(config).eval()
ids = torch.tensor([[0, 0, 5, 6, 7], [9, 8, 7, 6, 5]])
inputs = {"input_ids": ids, "attention_mask": (ids != 0).long()}
with torch.no_grad():
    print([round(x, 3) for x in model(**inputs).logits[1, -1, :4].tolist()])
print(model.generate(**inputs, max_new_tokens=8).tolist())
print(
    model.generate(**inputs, max_new_tokens=8, do_sample=True, top_k=20, top_p=0.9, temperature=0.8).tolist()
)
print(model.generate(**inputs, max_new_tokens=6, num_beams=3, no_repeat_ngram_size=2).tolist())
