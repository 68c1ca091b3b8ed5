"""LoRA from peft on a tiny Llama: train with checkpointing, save the adapter, load it and merge."""

import copy
import tempfile

import torch
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import LlamaConfig, LlamaForCausalLM

torch.manual_seed(0)
config = LlamaConfig(
    vocab_size=97,
    hidden_size=32,
    intermediate_size=64,
    num_hidden_layers=2,
    num_attention_heads=4,
    initializer_range=0.2,
)
base = LlamaForCausalLM(config)
fresh = copy.deepcopy(base)
base.gradient_checkpointing_enable()
lora = LoraConfig(r=4, lora_dropout=0.1, target_modules=["q_proj", "v_proj"], task_type="CAUSAL_LM")
model = get_peft_model(base, lora).train()
print(model.get_nb_trainable_parameters())
ids = torch.randint(3, 97, (4, 12))
optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=1e-2)
for _ in range(4):
    loss = model(input_ids=ids, labels=ids).loss
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    print(round(loss.item(), 3))
with tempfile.TemporaryDirectory() as folder:
    model.save_pretrained(folder, save_embedding_layers=False)
    merged = PeftModel.from_pretrained(fresh, folder).merge_and_unload().eval()
print(round(merged(input_ids=ids, labels=ids).loss.item(), 3))
