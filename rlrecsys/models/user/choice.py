"""How scores become clicks, for each of Z classes of user."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid

from rlrecsys.core.batch import Batch
from rlrecsys.core.policy import MASKED, uniform_like

POSITIONS = 32
"""Slots further down share the last one's bias."""
TINY = 1e-7


class PositionBias(nn.Module):
    pace: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.steps = nn.Parameter(torch.zeros(POSITIONS))
        self.register_buffer("pace", 8 / torch.arange(POSITIONS).clamp(min=1), persistent=False)

    def forward(self, positions: Tensor) -> Tensor:
        # Each slot is learned as a step from the one above, and the top steps are the largest.
        return (self.steps * self.pace).cumsum(0)[positions.clamp(0, POSITIONS - 1)]


@dataclass
class Forecast(Batch):
    chances: Tensor  # [B, K, Z] of a click on each slot, by a user of each class who looks at the slate
    attention: Tensor  # [B, 1] the log-odds of looking

    def marginal(self, classes: Tensor) -> Tensor:
        """The chance of a click on each slot [B, K], given the chance of each class [B, Z]."""
        return self.attention.sigmoid() * (self.chances * classes[:, None]).sum(2)


class ChoiceRule(nn.Module):
    """With one click at most, the user compares or scans, in a learned proportion.

    One who compares picks from a softmax over the slate and no click, whose score is 0. One who scans makes
    that choice for each examined slot alone, until a click. With several clicks, the scan goes on.
    """

    def __init__(self, several_clicks: bool) -> None:
        super().__init__()
        self.several_clicks, self.position_bias = several_clicks, PositionBias()
        self.scanning = nn.Parameter(torch.zeros(()))

    def chances(self, scores: Tensor, positions: Tensor, listed: Tensor) -> Tensor:
        """From scores [B, K, Z]."""
        bias = self.position_bias(positions)
        examined = ((bias + 2).sigmoid() * listed)[..., None]  # slots start out examined
        if self.several_clicks:
            return scores.sigmoid() * examined
        odds = scores.clamp(-20, 20).exp() * listed[..., None]
        placed, scanning = odds * bias.exp()[..., None], (8 * self.scanning).sigmoid()
        compared = placed * ((1 - scanning) / (1 + placed.sum(1, keepdim=True)))
        return torch.addcmul(compared, odds * (scanning * examined), (-odds.log1p().cumsum(1)).exp())

    def log_likelihoods(self, forecast: Forecast, clicks: Tensor) -> tuple[Tensor, Tensor]:
        """Of looking and making `clicks` [B, Z], and of not looking [B, 1]. Rare double clicks are shared."""
        total, taken = clicks.sum(1, keepdim=True), clicks[..., None].float()
        if self.several_clicks:
            made = torch.addcmul(1 - taken + TINY, 2 * taken - 1, forecast.chances).log().sum(1)
        else:
            weights = (clicks / total.clamp(min=1)).where(total > 0, -1.0)
            made = ((weights[..., None] * forecast.chances).sum(1) + (total == 0)).clamp(min=TINY).log()
        return logsigmoid(forecast.attention) + made, logsigmoid(-forecast.attention) + MASKED * (total > 0)

    def draw(self, forecast: Forecast, classes: Tensor, generator: torch.Generator) -> Tensor:
        """Clicks [B, K] of users whose classes are drawn from `classes` [B, Z]."""
        class_luck, look_luck, luck = uniform_like(classes[:, :1].expand(-1, 3), generator).split(1, 1)
        drawn = (classes.cumsum(1) < class_luck).sum(1).clamp(max=classes.shape[1] - 1)
        chances = forecast.chances[torch.arange(len(drawn), device=drawn.device), :, drawn]
        chances = chances * (look_luck < forecast.attention.sigmoid())
        if self.several_clicks:
            return uniform_like(chances, generator) < chances
        slot = (chances.cumsum(1) <= luck).sum(1, keepdim=True)
        return slot == torch.arange(chances.shape[1], device=slot.device)
