"""Lists drawn from a half-normal over soft ranks. The same distribution is sampled and differentiated."""

import torch
from torch import Tensor

from rlrecsys.core.policy import gumbel_like, slot_log_probabilities, top_slates


def soft_ranks(scores: Tensor, allowed: Tensor, temperature: float) -> Tensor:
    """ρ_i = Σ_{j ≠ i} σ((z_j − z_i) / τ) among the allowed [B, M], on standardised z. The best is near 0."""
    shares = allowed / allowed.sum(1, keepdim=True).clamp(min=1)
    centred = (scores - (shares * scores).sum(1, keepdim=True)) * allowed
    scaled = centred * ((shares * centred.square()).sum(1, keepdim=True) + 1e-12).rsqrt() / temperature
    above = (scaled[:, None, :] - scaled[:, :, None]).sigmoid()
    return (above @ allowed[..., None].to(above.dtype))[..., 0] - 0.5


def half_normal_logits(ranks: Tensor, spread: float) -> Tensor:
    """log w, with w = exp(−ρ² / 2ς²)."""
    return -0.5 * (ranks / spread).square()


def drawn_lists(logits: Tensor, allowed: Tensor, count: int, k: int, generator: torch.Generator) -> Tensor:
    """`count` lists for each row [B, S, K], drawn without replacement."""
    logits, allowed = (tensor.repeat_interleave(count, 0) for tensor in (logits.detach(), allowed))
    return top_slates(logits + gumbel_like(logits, generator), allowed, k).choices.view(-1, count, k)


def log_chances(logits: Tensor, allowed: Tensor, lists: Tensor) -> Tensor:
    """log π [B, S] of S lists [B, S, K] for each row."""
    logits, allowed = (tensor.repeat_interleave(lists.shape[1], 0) for tensor in (logits, allowed))
    return slot_log_probabilities(logits, allowed, lists.flatten(0, 1)).sum(1).view(lists.shape[:2])


def advantages(rewards: Tensor) -> Tensor:
    """Each of S rewards [B, S] less the mean of the others, which keeps the gradient unbiased."""
    return (rewards - rewards.mean(1, keepdim=True)) * rewards.shape[1] / (rewards.shape[1] - 1)
