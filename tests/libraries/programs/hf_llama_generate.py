"""A tiny Llama from transformers: saved, loaded again, and run with the dynamic and the static cache."""

import tempfile

import torch
from transformers import AutoModelForCausalLM, LlamaConfig

torch.manual_seed(0)
config = LlamaConfig(
    vocab_size=97,
    hidden_size=32,
    intermediate_size=64,
    num_hidden_layers=2,
    num_attention_heads=4,
    num_key_value_heads=2,
    initializer_range=0.3,
    pad_token_id=0,
    tie_word_embeddings=True,
)
with tempfile.TemporaryDirectory() as folder:
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    print([line.strip() for line in open(f"{folder}/config.json") if "dtype" in line])
    model = AutoModelForCausalLM.from_pretrained(folder)
ids = torch.tensor([[0, 0, 5, 6, 7], [9, 8, 7, 6, 5]])
inputs = {"input_ids": ids, "attention_mask": (ids != 0).long()}
with torch.no_grad():
    print([round(x, 3) for x in model(**inputs).logits[1, -1, :4].tolist()])
print(model.generate(**inputs, max_new_tokens=8, repetition_penalty=1.2).tolist())
print(model.generate(**inputs, max_new_tokens=8, cache_implementation="static").tolist())
