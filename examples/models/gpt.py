"""GPT-2 at any size, with a key-value cache for generation."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import braze as torch
from braze import Tensor, nn

F = nn.functional


@dataclass(frozen=True)
class Config:
    """The defaults are those of the smallest GPT-2."""

    vocabulary: int = 50257
    context: int = 1024
    width: int = 768
    heads: int = 12
    layers: int = 12
    dropout: float = 0.0


class Cache:
    """One layer's keys and values, in buffers that are allocated once."""

    def __init__(self, config: Config, length: int, device: Any) -> None:
        shape = (1, config.heads, length, config.width // config.heads)
        self.keys = torch.zeros(shape, device=device)
        self.values = torch.zeros(shape, device=device)

    def extend(self, keys: Tensor, values: Tensor, start: int) -> tuple[Tensor, Tensor]:
        """Store the entries of the positions from `start` on. Returns those of every position so far."""
        end = start + keys.shape[2]
        self.keys[:, :, start:end] = keys
        self.values[:, :, start:end] = values
        return self.keys[:, :, :end], self.values[:, :, :end]


class Attention(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.heads = config.heads
        self.dropout = config.dropout
        self.c_attn = nn.Linear(config.width, 3 * config.width)
        self.c_proj = nn.Linear(config.width, config.width)

    def forward(self, x: Tensor, cache: Cache | None, start: int) -> Tensor:
        batch, length, width = x.shape
        queries, keys, values = (
            part.view(batch, length, self.heads, -1).transpose(1, 2)
            for part in self.c_attn(x).split(width, dim=2)
        )
        if cache is not None:
            keys, values = cache.extend(keys, values, start)
        # A lone token may see every key.
        mixed = F.scaled_dot_product_attention(
            queries, keys, values, dropout_p=self.dropout if self.training else 0.0, is_causal=length > 1
        )
        return self.c_proj(mixed.transpose(1, 2).reshape(batch, length, width))


class FeedForward(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.c_fc = nn.Linear(config.width, 4 * config.width)
        self.c_proj = nn.Linear(4 * config.width, config.width)

    def forward(self, x: Tensor) -> Tensor:
        return self.c_proj(F.gelu(self.c_fc(x), approximate="tanh"))


class Block(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.ln_1 = nn.LayerNorm(config.width)
        self.attn = Attention(config)
        self.ln_2 = nn.LayerNorm(config.width)
        self.mlp = FeedForward(config)
        self.drop = nn.Dropout(config.dropout)

    def forward(self, x: Tensor, cache: Cache | None, start: int) -> Tensor:
        x = x + self.drop(self.attn(self.ln_1(x), cache, start))
        return x + self.drop(self.mlp(self.ln_2(x)))


class GPT(nn.Module):
    """Members have the names that GPT-2's checkpoints use."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        self.wte = nn.Embedding(config.vocabulary, config.width)
        self.wpe = nn.Embedding(config.context, config.width)
        self.drop = nn.Dropout(config.dropout)
        self.h = nn.ModuleList(Block(config) for _ in range(config.layers))
        self.ln_f = nn.LayerNorm(config.width)
        # The token embedding is also the output layer, where the default spread would saturate the softmax.
        with torch.no_grad():
            self.wte.weight *= 0.02
            self.wpe.weight *= 0.02

    def forward(self, tokens: Tensor, caches: Sequence[Cache] | None = None, start: int = 0) -> Tensor:
        """The logits of what follows each token or, with caches, of what follows the last one."""
        length = tokens.shape[1]
        if start and length > 1:
            raise ValueError(f"tokens after the prompt must come one at a time, not {length} at once")
        x = self.drop(self.wte(tokens) + self.wpe.weight[start : start + length])
        for layer, block in enumerate(self.h):
            x = block(x, caches[layer] if caches else None, start)
        return F.linear(self.ln_f(x[:, -1] if caches else x), self.wte.weight)

    def new_caches(self, length: int) -> list[Cache]:
        return [Cache(self.config, length, self.wte.weight.device) for _ in self.h]

    @torch.no_grad()
    def generate(
        self, prompt: Sequence[int], count: int, temperature: float = 0.0, top_k: int = 40
    ) -> Iterator[int]:
        """Yield `count` tokens, the likeliest at temperature 0. With the prompt they must fit the context."""
        caches = self.new_caches(len(prompt) + count)
        unread, start = list(prompt), 0
        for _ in range(count):
            logits = self(torch.tensor([unread], device=self.wte.weight.device), caches, start)[0]
            if temperature == 0:
                token = logits.argmax()
            else:
                best, tokens = logits.topk(min(top_k, len(logits)))
                token = tokens[torch.multinomial(((best - best[0]) / temperature).softmax(0), 1)]
            start += len(unread)
            unread = [int(token.item())]
            yield unread[0]
