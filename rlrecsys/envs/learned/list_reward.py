"""A reward for a list that stays up for a while: time spent, and how evenly its slots are clicked."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor
from torch.nn.functional import normalize

from rlrecsys.core.observation import NO_ITEM
from rlrecsys.core.settings import Settings
from rlrecsys.envs.world import Response, State, World


class ListReward(Settings):
    """R = `dwell` × DT + `evenness` × CD + `objective` × Σ_k Γ^k r_k, which by default runs from 0 to 100."""

    window: int = Field(8, ge=1, le=100, description="looks at one list, which make one transition")
    dwell: NonNegativeFloat = Field(50, description="of DT, the mean over looks of min(1, time / cap)")
    evenness: NonNegativeFloat = Field(50, description="of CD, the entropy of the slots' clicks over log K")
    objective: NonNegativeFloat = Field(0, description="of the slots' own rewards, as a mean over looks")
    discount: float = Field(0.9, gt=0, le=1, description="Γ, for each slot down")


def evenness(clicks: Tensor, slots: Tensor) -> Tensor:
    """CD [B], from counts [B, K] over as many `slots` [B]. It is 0 without a click or a second slot."""
    shares = clicks / clicks.sum(1, keepdim=True).clamp(min=1)
    return torch.special.entr(shares).sum(1) / slots.clamp(min=2).log()


@dataclass(frozen=True)
class Window:
    reward: ListReward
    cap: float
    """The time, in the units of a look's rewards, beyond which a look earns no more."""

    def scale(self, click_scale: float) -> float:
        """The size of a typical R."""
        reward = self.reward
        return (reward.dwell + reward.evenness) / 2 + reward.objective * click_scale or 1.0

    def gather(
        self,
        world: World[State],
        look: Callable[[State, Tensor, torch.Generator], tuple[State, Response]],
        state: State,
        items: Tensor,
        generator: torch.Generator,
    ) -> tuple[State, Response]:
        """One transition from several looks at `items` [B, K], of which `world` may withdraw some.

        A look reports a play that failed as NO_ITEM in its slot. Neither that look nor that slot counts.
        """
        here, looks = torch.ones_like(items[:, 0], dtype=torch.bool), torch.zeros_like(items[:, 0])
        clicks, failed = torch.zeros_like(items), torch.zeros_like(items, dtype=torch.bool)
        earned, time = torch.zeros_like(items, dtype=torch.float), torch.zeros_like(looks, dtype=torch.float)
        for _ in range(self.reward.window):
            shown = items.where(world.observe(state).mask.gather(1, items.clamp(min=0)), NO_ITEM)
            state, response = look(state, shown, generator)
            failures = (response.items != shown) & here[:, None]
            counts = here & ~failures.any(1)
            clicks += response.clicks & counts[:, None]
            earned += response.rewards * counts[:, None]
            time += (response.rewards.sum(1) / self.cap).clamp(0, 1) * counts
            looks, failed, here = looks + counts, failed | failures, here & ~response.left

        reward, looks = self.reward, looks.clamp(min=1)
        working = items.where(~failed | (clicks > 0), NO_ITEM)
        discounts = reward.discount ** torch.arange(items.shape[1], device=items.device)
        total = (reward.dwell * time + reward.objective * earned @ discounts) / looks
        total += reward.evenness * evenness(clicks, (working != NO_ITEM).sum(1))
        shares = normalize(earned.abs() + 1e-6 * clicks, p=1)  # so that the slots' rewards sum to R
        return state, Response(working, clicks > 0, shares * total[:, None], ~here, total, here.float())
