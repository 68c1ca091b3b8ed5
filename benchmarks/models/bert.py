"""A BERT encoder that gives each sentence one vector of unit length."""

from dataclasses import dataclass

from braze import Tensor, nn

F = nn.functional


@dataclass(frozen=True)
class Config:
    """The defaults are those of all-MiniLM-L6-v2."""

    vocabulary: int = 30522
    context: int = 512
    width: int = 384
    hidden: int = 1536
    heads: int = 12
    layers: int = 6
    epsilon: float = 1e-12


class Layer(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.heads = config.heads
        self.query = nn.Linear(config.width, config.width)
        self.key = nn.Linear(config.width, config.width)
        self.value = nn.Linear(config.width, config.width)
        self.mix = nn.Linear(config.width, config.width)
        self.attention_norm = nn.LayerNorm(config.width, config.epsilon)
        self.expand = nn.Linear(config.width, config.hidden)
        self.contract = nn.Linear(config.hidden, config.width)
        self.output_norm = nn.LayerNorm(config.width, config.epsilon)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        batch, length, width = x.shape
        queries, keys, values = (
            project(x).view(batch, length, self.heads, -1).transpose(1, 2)
            for project in (self.query, self.key, self.value)
        )
        mixed = F.scaled_dot_product_attention(queries, keys, values, attn_mask=mask[:, None, None, :])
        x = self.attention_norm(x + self.mix(mixed.transpose(1, 2).reshape(batch, length, width)))
        return self.output_norm(x + self.contract(F.gelu(self.expand(x))))


class SentenceEncoder(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.words = nn.Embedding(config.vocabulary, config.width)
        self.positions = nn.Embedding(config.context, config.width)
        self.segments = nn.Embedding(2, config.width)
        self.norm = nn.LayerNorm(config.width, config.epsilon)
        self.layers = nn.ModuleList(Layer(config) for _ in range(config.layers))

    def forward(self, tokens: Tensor, mask: Tensor) -> Tensor:
        """Both are batch by length. The mask is false at padding."""
        x = self.words(tokens) + self.segments.weight[0] + self.positions.weight[: tokens.shape[1]]
        x = self.norm(x)
        for layer in self.layers:
            x = layer(x, mask)
        # The mean over real tokens has the direction of their sum.
        return F.normalize((x * mask[:, :, None]).sum(1), dim=1)
