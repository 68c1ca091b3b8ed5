"""A GPT of one block, for the tests that follow whole steps."""

import braze
import braze.nn.functional as F
from braze import nn


class SmallGpt(nn.Module):
    def __init__(self, words=23, width=16, heads=2, length=8):
        super().__init__()
        self.words, self.heads = words, heads
        self.tokens, self.places = nn.Embedding(words, width), nn.Embedding(length, width)
        self.norm, self.attention = nn.LayerNorm(width), nn.Linear(width, 3 * width)
        self.feed = nn.Sequential(
            nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width), nn.Dropout(0.1)
        )

    def forward(self, tokens):
        x = self.tokens(tokens) + self.places(braze.arange(tokens.shape[1], device=tokens.device))
        q, k, v = self.attention(self.norm(x)).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        x = x + F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)
        return F.linear(x + self.feed(x), self.tokens.weight)
