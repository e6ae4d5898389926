"""A Llama-style decoder with a static KV cache, in bf16 and twice in FP8.

The three share every line of `layer`, and differ in their `Recipe`. In FP8, each token and each
output channel has a scale, which PyTorch's scaled matrix product takes for any number of tokens.
The embedding, the attention and the head stay in bf16.

`decoder_time.py` and `decoder_divergence.py` run it.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import plain_pytorch
import torch
from torch import Tensor
from torch.nn import functional as F

import halquant

# A matrix in bf16, or its codes and a column of scales.
Operand = tuple[Tensor, ...]


class Recipe:
    """The products of a layer, and all that makes their operands. This one stays in bf16."""

    name = "bf16"

    def operand(self, x: Tensor) -> Operand:
        return (x,)

    def norm(
        self, x: Tensor, gamma: Tensor, residual: Tensor, epsilon: float
    ) -> tuple[Operand, Tensor]:
        residual = residual + x
        return self.operand(rms_norm(residual, gamma, epsilon)), residual

    def swiglu(self, x: Tensor) -> Operand:
        gates, ups = x.chunk(2, -1)
        return self.operand(F.silu(gates) * ups)

    def product(self, x: Operand, weight: Operand) -> Tensor:
        return x[0] @ weight[0].t()


class PlainFP8(Recipe):
    name = "FP8, PyTorch"

    def operand(self, x: Tensor) -> Operand:
        codes, scales = plain_pytorch.quantize(x)
        return codes, scales[:, None]

    def product(self, x: Operand, weight: Operand) -> Tensor:
        (a, a_scales), (b, b_scales) = x, weight
        if a.is_cpu:  # Emulated. The product of two codes is exact in float32.
            return (a.float() @ b.float().t() * a_scales * b_scales.t()).bfloat16()
        return torch._scaled_mm(
            a, b.t(), a_scales, b_scales.t(), out_dtype=torch.bfloat16, use_fast_accum=True
        )


class FusedFP8(PlainFP8):
    name = "FP8, halquant"

    def operand(self, x: Tensor) -> Operand:
        return halquant.quantize(x, scale_layout="scaled_mm")

    def norm(
        self, x: Tensor, gamma: Tensor, residual: Tensor, epsilon: float
    ) -> tuple[Operand, Tensor]:
        operand = halquant.quantize_rms_norm(x, gamma, residual, epsilon, scale_layout="scaled_mm")
        return operand, residual

    def swiglu(self, x: Tensor) -> Operand:
        return halquant.quantize_swiglu(x, scale_layout="scaled_mm")


def rms_norm(x: Tensor, gamma: Tensor, epsilon: float) -> Tensor:
    wide = x.float()
    return (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + epsilon) * gamma).to(x.dtype)


@dataclass(frozen=True)
class Sizes:
    """By default those of Llama 3 8B."""

    layers: int = 32
    width: int = 4096
    mlp_width: int = 14336
    heads: int = 32
    kv_heads: int = 8
    head_width: int = 128
    vocabulary: int = 128256
    epsilon: float = 1e-5
    rope_base: float = 500000.0


class Weights(NamedTuple):
    attention_gamma: Tensor
    mlp_gamma: Tensor
    qkv: Operand
    out: Operand
    gate_up: Operand
    down: Operand


class Cache(NamedTuple):
    """A layer's, each `[batch, kv_heads, length, head_width]`."""

    keys: Tensor
    values: Tensor


class Places(NamedTuple):
    """Where the tokens of a step stand in their sequences. All layers share it."""

    positions: Tensor
    cos: Tensor
    sin: Tensor
    # Hides the part of the cache that is not written yet. A prefill has none.
    mask: Tensor | None


def attention(sizes: Sizes, qkv: Tensor, cache: Cache, places: Places) -> Tensor:
    batch, tokens = len(cache.keys), len(places.positions)
    heads = qkv.view(batch, tokens, -1, sizes.head_width).transpose(1, 2)
    q, k, v = heads.split([sizes.heads, sizes.kv_heads, sizes.kv_heads], 1)

    def rotated(x: Tensor) -> Tensor:
        # With no `cat`, Inductor need store nothing in between.
        swapped: Tensor = x.unflatten(-1, (2, -1)).flip(-2).flatten(-2)
        return (x * places.cos + swapped * places.sin).to(x.dtype)

    q, k = rotated(q), rotated(k)
    cache.keys[:, :, places.positions] = k
    cache.values[:, :, places.positions] = v
    if places.mask is None:
        y = F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True).transpose(1, 2)
    else:
        # The heads of a group go in as several queries, so that their cache is read once.
        q = q.reshape(batch, sizes.kv_heads, -1, sizes.head_width)
        y = F.scaled_dot_product_attention(q, cache.keys, cache.values, places.mask)
    return y.reshape(batch * tokens, -1)


def layer(
    recipe: Recipe,
    sizes: Sizes,
    weights: Weights,
    cache: Cache,
    places: Places,
    x: Tensor,
    residual: Tensor,
) -> tuple[Tensor, Tensor]:
    """As in an engine, the last sum of a layer is left to the next one's norm."""
    operand, residual = recipe.norm(x, weights.attention_gamma, residual, sizes.epsilon)
    x = attention(sizes, recipe.product(operand, weights.qkv), cache, places)
    x = recipe.product(recipe.operand(x), weights.out)
    operand, residual = recipe.norm(x, weights.mlp_gamma, residual, sizes.epsilon)
    operand = recipe.swiglu(recipe.product(operand, weights.gate_up))
    return recipe.product(operand, weights.down), residual


@dataclass(frozen=True)
class Decoder:
    sizes: Sizes
    embedding: Tensor
    layers: list[Weights]
    final_gamma: Tensor
    head: Tensor
    recipe: Recipe
    run_layer: Callable[..., tuple[Tensor, Tensor]] = layer

    def in_fp8(self) -> "Decoder":
        recipe = FusedFP8()
        layers = [
            Weights(attention_gamma, mlp_gamma, *(recipe.operand(one[0]) for one in matrices))
            for attention_gamma, mlp_gamma, *matrices in self.layers
        ]
        return replace(self, layers=layers, recipe=recipe)

    def compiled(self, backend: str = "inductor") -> "Decoder":
        """The weights are arguments, so one graph serves all layers."""
        run_layer = torch.compile(layer, fullgraph=True, dynamic=False, backend=backend)
        return replace(self, run_layer=run_layer)

    def new_caches(self, batch: int, length: int) -> list[Cache]:
        shape = batch, self.sizes.kv_heads, length, self.sizes.head_width
        return [Cache(self.head.new_zeros(shape), self.head.new_zeros(shape)) for _ in self.layers]

    def prefill(self, tokens: Tensor, caches: list[Cache]) -> Tensor:
        """From the first tokens of each sequence, `[batch, length]`, to their states."""
        return self._states(tokens, caches, torch.arange(tokens.shape[1], device=tokens.device))

    def decode(self, tokens: Tensor, caches: list[Cache], position: Tensor) -> Tensor:
        """For `[batch, 1]`. The position is `[1]` on the device, so one graph serves all steps."""
        batch, kv_heads, length, _ = caches[0].keys.shape
        mask = self.head.new_zeros(batch, 1, self.sizes.heads // kv_heads, length)
        mask.masked_fill_(torch.arange(length, device=tokens.device) > position, -torch.inf)
        return self._states(tokens, caches, position, mask)

    def logits(self, states: Tensor) -> Tensor:
        normal = F.rms_norm(states, [self.sizes.width], self.final_gamma, self.sizes.epsilon)
        return F.linear(normal, self.head)

    @cached_property
    def _frequencies(self) -> Tensor:
        """RoPE's, with the signs that the sines of a head's two halves need."""
        width = self.sizes.head_width
        half = self.sizes.rope_base ** (-torch.arange(0, width, 2) / width)
        return torch.cat([-half, half]).to(self.head.device)

    def _states(
        self, tokens: Tensor, caches: list[Cache], positions: Tensor, mask: Tensor | None = None
    ) -> Tensor:
        angles = positions[:, None] * self._frequencies
        places = Places(positions, angles.cos(), angles.sin(), mask)
        residual = F.embedding(tokens.flatten(), self.embedding)
        x = torch.zeros_like(residual)
        for weights, cache in zip(self.layers, caches, strict=True):
            x, residual = self.run_layer(
                self.recipe, self.sizes, weights, cache, places, x, residual
            )
        return (residual + x).view(*tokens.shape, -1)


def with_random_weights(sizes: Sizes, device: str) -> Decoder:
    def normal(*shape: int, mean: float = 0.0) -> Tensor:
        return torch.empty(shape, dtype=torch.bfloat16, device=device).normal_(mean, 0.02)

    width, attention_width = sizes.width, sizes.heads * sizes.head_width
    layers = [
        Weights(
            attention_gamma=normal(width, mean=1),
            mlp_gamma=normal(width, mean=1),
            qkv=(normal(attention_width + 2 * sizes.kv_heads * sizes.head_width, width),),
            out=(normal(width, attention_width),),
            gate_up=(normal(2 * sizes.mlp_width, width),),
            down=(normal(width, sizes.mlp_width),),
        )
        for _ in range(sizes.layers)
    ]
    embedding, head = normal(sizes.vocabulary, width), normal(sizes.vocabulary, width)
    return Decoder(sizes, embedding, layers, normal(width, mean=1), head, Recipe())


def from_transformers(model: Any) -> Decoder:
    config = model.config
    if (
        config.model_type != "llama"
        or (config.rope_parameters["rope_type"], config.hidden_act) != ("default", "silu")
        or config.attention_bias
        or config.mlp_bias
    ):
        raise ValueError("the model must be a Llama with SiLU, unscaled RoPE and no biases")

    def joined(*linears: Any) -> Operand:
        return (torch.cat([linear.weight.detach() for linear in linears]),)

    sizes = Sizes(
        config.num_hidden_layers,
        config.hidden_size,
        config.intermediate_size,
        config.num_attention_heads,
        config.num_key_value_heads,
        config.head_dim,
        config.vocab_size,
        config.rms_norm_eps,
        config.rope_parameters["rope_theta"],
    )
    layers = [
        Weights(
            attention_gamma=one.input_layernorm.weight.detach(),
            mlp_gamma=one.post_attention_layernorm.weight.detach(),
            qkv=joined(one.self_attn.q_proj, one.self_attn.k_proj, one.self_attn.v_proj),
            out=joined(one.self_attn.o_proj),
            gate_up=joined(one.mlp.gate_proj, one.mlp.up_proj),
            down=joined(one.mlp.down_proj),
        )
        for one in model.model.layers
    ]
    embedding, final_gamma, head = (
        one.weight.detach() for one in (model.model.embed_tokens, model.model.norm, model.lm_head)
    )
    return Decoder(sizes, embedding, layers, final_gamma, head, Recipe())
