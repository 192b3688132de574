"""The Decision Transformer's network (Chen et al. 2021): a causal transformer over (return, state, action) tokens."""

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from lit_ope.nets.dropout import Dropout
from lit_ope.nets.products import DotProducts, linear

EVERY_TOKEN, STATE_TOKENS, LAST_TOKEN = slice(None), slice(1, None, 3), slice(-1, None)


def _standardized(tokens: Tensor) -> Tensor:
    """A LayerNorm without its scale and shift."""
    return nn.functional.layer_norm(tokens, tokens.shape[-1:])


def _after(norm: nn.LayerNorm, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
    """A linear layer that first applies `norm`'s scale and shift. That is cheaper than applying them to every token."""
    return weight * norm.weight, bias + (weight * norm.bias).sum(dim=1)


class Block(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads = heads
        self.attention_norm, self.mlp_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.query, self.key, self.value, self.merge = (nn.Linear(width, width) for _ in range(4))
        self.key.register_parameter("bias", None)  # it would add the same to all of a query's scores
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.ReLU(), nn.Linear(4 * width, width))
        self.dropout = Dropout(dropout)

    def forward(self, tokens: Tensor, causal_bias: Tensor, wanted: slice) -> Tensor:
        """The new values of the `wanted` tokens of [B, T, width]. All tokens serve as keys."""
        attend = self._one_head if self.heads == 1 and tokens.is_cpu else self._several_heads
        tokens = self.dropout(attend(tokens, causal_bias[wanted], wanted), onto=tokens[:, wanted])
        if not tokens.is_cpu:
            return self.dropout(self.mlp(self.mlp_norm(tokens)), onto=tokens)
        widen, narrow = (layer for layer in self.mlp if isinstance(layer, nn.Linear))
        hidden = linear(_standardized(tokens), *_after(self.mlp_norm, widen.weight, widen.bias), relu=True)
        return self.dropout(linear(hidden, narrow.weight, narrow.bias), onto=tokens)

    def _several_heads(self, tokens: Tensor, bias: Tensor, wanted: slice) -> Tensor:
        normed = self.attention_norm(tokens)
        query, key, value = map(self._split, (self.query(normed[:, wanted]), self.key(normed), self.value(normed)))
        if tokens.is_cpu:  # there, torch's fused attention has no fast dropout
            weights = self._attention(query.flatten(0, 1), key.flatten(0, 1), bias)
            attended = torch.bmm(weights, value.flatten(0, 1)).view(query.shape)
        else:
            mask = None if wanted in (EVERY_TOKEN, LAST_TOKEN) else bias.to(query.dtype)
            dropout = self.dropout.p * self.training
            attended = scaled_dot_product_attention(query, key, value, mask, dropout, is_causal=wanted == EVERY_TOKEN)
        return self.merge(attended.transpose(1, 2).flatten(2))

    def _one_head(self, tokens: Tensor, bias: Tensor, wanted: slice) -> Tensor:
        """The same function with half the projections: key folds into query, and value into merge."""
        norm, normed = self.attention_norm, _standardized(tokens)
        with torch.autocast(tokens.device.type, enabled=False):
            key, (query, query_bias) = self.key.weight * norm.weight, _after(norm, self.query.weight, self.query.bias)
            asking = key.T @ query, query_bias @ key
            answering, offset = (self.merge.weight @ part for part in _after(norm, self.value.weight, self.value.bias))
        attention = self._attention(linear(normed[:, wanted], *asking), normed, bias)
        merged = linear(torch.bmm(attention, normed), answering, self.merge.bias)
        # After dropout a row of attention no longer sums to 1.
        return torch.addcmul(merged, attention.sum(dim=-1, keepdim=True).to(merged.dtype), offset.to(merged.dtype))

    def _attention(self, query: Tensor, key: Tensor, bias: Tensor) -> Tensor:
        products = DotProducts.apply(query, key)
        scores = torch.add(bias, products, alpha=query.shape[-1] ** -0.5)  # in float32, where softmax is faster
        return self.dropout(scores.softmax(dim=-1).to(products.dtype))

    def _split(self, tokens: Tensor) -> Tensor:
        return tokens.unflatten(-1, (self.heads, -1)).transpose(1, 2)


class DecisionTransformerNet(nn.Module):
    def __init__(
        self, observations: int, actions: int, timesteps: int, width: int, layers: int, heads: int, dropout: float
    ) -> None:
        super().__init__()
        self.embed_return = nn.Linear(1, width)
        self.embed_state = nn.Linear(observations, width)
        self.embed_action = nn.Linear(actions, width)
        self.embed_time = nn.Embedding(timesteps, width)
        self.embed_norm, self.final_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.dropout = Dropout(dropout)
        self.blocks = nn.ModuleList(Block(width, heads, dropout) for _ in range(layers))
        self.head = nn.Linear(width, actions)
        nn.init.normal_(self.embed_time.weight, std=0.02)  # rarely logged timesteps then add almost nothing

    def forward(
        self, returns_to_go: Tensor, states: Tensor, actions: Tensor, timesteps: Tensor, last_only: bool = False
    ) -> Tensor:
        """Raw action outputs [B, K, actions], or [B, 1, actions] for the last step alone.

        Args:
            returns_to_go: [B, K], scaled.
            states: [B, K, observations], standardised.
            actions: [B, K, actions], encoded. The last one is never read.
            timesteps: [B, K]. Steps past the table share its last entry.

        Pad on the right: under causal attention no real step reads what follows it, so no padding mask is needed.
        """
        device = states.device.type
        dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else states.dtype
        with torch.autocast(device, enabled=False):  # bf16 would round the raw inputs to three digits
            time = self.embed_time(timesteps.clamp(max=self.embed_time.num_embeddings - 1))
            parts = self.embed_return(returns_to_go[..., None]), self.embed_state(states), self.embed_action(actions)
            tokens = torch.stack([(part + time).to(dtype) for part in parts], dim=2).flatten(1, 2)[:, :-1]
        tokens = self.dropout(self.embed_norm(tokens))

        length = tokens.shape[1]
        causal_bias = states.new_full((length, length), -torch.inf).triu(1)
        *early, last = self.blocks
        for block in early:
            tokens = block(tokens, causal_bias, EVERY_TOKEN)
        tokens = last(tokens, causal_bias, LAST_TOKEN if last_only else STATE_TOKENS)
        with torch.autocast(device, enabled=False):
            return self.head(self.final_norm(tokens.to(states.dtype)))
