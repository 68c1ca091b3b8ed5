"""A tiny Whisper from transformers: log-mel features, logits and generation."""

import numpy as np
import torch
from transformers import WhisperConfig, WhisperFeatureExtractor, WhisperForConditionalGeneration

torch.manual_seed(0)
config = WhisperConfig(
    vocab_size=97,
    d_model=32,
    encoder_layers=1,
    decoder_layers=1,
    encoder_attention_heads=4,
    decoder_attention_heads=4,
    encoder_ffn_dim=64,
    decoder_ffn_dim=64,
    max_source_positions=50,
    max_target_positions=32,
    pad_token_id=0,
    bos_token_id=1,
    eos_token_id=2,
    decoder_start_token_id=1,
    begin_suppress_tokens=[3],
    init_std=0.3,
)
model = WhisperForConditionalGeneration(config).eval()
audio = np.sin(np.arange(16000) * 0.05) + np.random.default_rng(0).normal(0, 0.1, 16000)
features = WhisperFeatureExtractor(chunk_length=1)(
    audio, sampling_rate=16000, return_tensors="pt"
).input_features
print(tuple(features.shape), round(features.mean().item(), 3))
with torch.no_grad():
    logits = model(features, decoder_input_ids=torch.tensor([[1, 5]])).logits
print([round(x, 3) for x in logits[0, -1, :4].tolist()])
print(model.generate(features, max_new_tokens=6).tolist())
