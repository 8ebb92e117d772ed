"""The model, and the data that it learns: chains of tokens in which each has one likely successor."""

import torch
from torch import Tensor, nn
from torch.nn import functional

VOCABULARY = 64
_HEAD_WIDTH = 16
_LIKELY = 0.9


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2))
        self.into_attention = nn.Linear(width, 3 * width, bias=False)
        self.out_of_attention = nn.Linear(width, width)
        self.feed_forward = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

    def forward(self, x: Tensor) -> Tensor:
        heads = self.into_attention(self.norms[0](x)).unflatten(-1, (3, -1, _HEAD_WIDTH)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(heads[0], heads[1], heads[2], is_causal=True)
        x = x + self.out_of_attention(attended.transpose(1, 2).flatten(2))
        result: Tensor = x + self.feed_forward(self.norms[1](x))
        return result


def transformer(layers: int, width: int, seed: int) -> nn.Sequential:
    """Build the model, identically on every rank. It has no position embedding, only causal attention."""
    torch.manual_seed(seed)
    blocks = [Block(width) for _ in range(layers)]
    head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, VOCABULARY))
    return nn.Sequential(nn.Embedding(VOCABULARY, width), *blocks, head)


def batch(step: int, sequences: int, length: int, seed: int) -> Tensor:
    """One step's sequences for all ranks together, each with one token more for the last target."""
    successors = torch.randperm(VOCABULARY, generator=torch.Generator().manual_seed(seed))
    random = torch.Generator().manual_seed((seed << 20) + step + 1)
    tokens = torch.randint(VOCABULARY, (sequences, length + 1), generator=random)
    follows = torch.rand(tokens.shape, generator=random) < _LIKELY
    for place in range(1, length + 1):
        tokens[:, place] = torch.where(follows[:, place], successors[tokens[:, place - 1]], tokens[:, place])
    return tokens


def loss_of(model: nn.Module, tokens: Tensor) -> Tensor:
    return functional.cross_entropy(model(tokens[:, :-1]).flatten(0, 1), tokens[:, 1:].flatten())
