"""A Llama with a key-value cache. Members have the names that GGUF files use."""

from collections.abc import Sequence

import braze as torch
from benchmarks.models.llama_weights import (
    CONTEXT,
    EPSILON,
    HEAD_WIDTH,
    HIDDEN,
    LAYERS,
    ROPE_BASE,
    SHARED_HEADS,
    VOCABULARY,
    WIDTH,
)
from braze import Tensor, nn

F = nn.functional
# One layer's keys and values.
Cache = tuple[Tensor, Tensor]


def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = x.chunk(2, dim=-1)
    return x * cos + torch.cat([-second, first], dim=-1) * sin


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attn_norm = nn.RMSNorm(WIDTH, EPSILON)
        self.attn_q = nn.Linear(WIDTH, WIDTH, bias=False)
        self.attn_k = nn.Linear(WIDTH, SHARED_HEADS * HEAD_WIDTH, bias=False)
        self.attn_v = nn.Linear(WIDTH, SHARED_HEADS * HEAD_WIDTH, bias=False)
        self.attn_output = nn.Linear(WIDTH, WIDTH, bias=False)
        self.ffn_norm = nn.RMSNorm(WIDTH, EPSILON)
        self.ffn_gate = nn.Linear(WIDTH, HIDDEN, bias=False)
        self.ffn_up = nn.Linear(WIDTH, HIDDEN, bias=False)
        self.ffn_down = nn.Linear(HIDDEN, WIDTH, bias=False)

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor, cache: Cache, start: int) -> Tensor:
        batch, length, _ = x.shape
        normed, end = self.attn_norm(x), start + length
        queries, keys, values = (
            project(normed).view(batch, length, -1, HEAD_WIDTH).transpose(1, 2)
            for project in (self.attn_q, self.attn_k, self.attn_v)
        )
        cache[0][:, :, start:end] = rotate(keys, cos, sin)
        cache[1][:, :, start:end] = values
        keys, values = (entries[:, :, :end] for entries in cache)
        # A lone token may see every key.
        mixed = F.scaled_dot_product_attention(
            rotate(queries, cos, sin), keys, values, is_causal=length > 1, enable_gqa=True
        )
        x = x + self.attn_output(mixed.transpose(1, 2).reshape(batch, length, WIDTH))
        normed = self.ffn_norm(x)
        return x + self.ffn_down(F.silu(self.ffn_gate(normed)) * self.ffn_up(normed))


class Llama(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.token_embd = nn.Embedding(VOCABULARY, WIDTH)
        self.blk = nn.ModuleList(Block() for _ in range(LAYERS))
        self.output_norm = nn.RMSNorm(WIDTH, EPSILON)
        self.output = nn.Linear(WIDTH, VOCABULARY, bias=False)

    def start(self) -> list[Cache]:
        """Once the weights are loaded: tie the output layer, make the rotations, and return new caches."""
        weight = self.output.weight = self.token_embd.weight
        speeds = ROPE_BASE ** (-torch.arange(0, HEAD_WIDTH, 2) / HEAD_WIDTH)
        angles = torch.outer(torch.arange(CONTEXT).float(), speeds).repeat(1, 2)
        self.cos, self.sin = angles.cos().to(weight), angles.sin().to(weight)
        shape = (1, SHARED_HEADS, CONTEXT, HEAD_WIDTH)
        return [(weight.new_zeros(shape), weight.new_zeros(shape)) for _ in self.blk]

    def forward(self, tokens: Tensor, caches: Sequence[Cache], start: int = 0) -> Tensor:
        """The logits of what follows the last token. After the prompt, tokens come one at a time."""
        end = start + tokens.shape[1]
        x, cos, sin = self.token_embd(tokens), self.cos[start:end], self.sin[start:end]
        for block, cache in zip(self.blk, caches):
            x = block(x, cos, sin, cache, start)
        return self.output(self.output_norm(x[:, -1]))
