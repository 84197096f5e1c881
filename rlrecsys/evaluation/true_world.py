"""A bundle in front of a known world's users, through the same call that a site would make."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import polars as pl
import torch
from torch import Tensor

from rlrecsys.core.observation import NO_ITEM, History, Observation, Slates
from rlrecsys.inference.recommender import Recommender


@dataclass(frozen=True)
class RecommenderPolicy:
    """Sees only what a log would hold. Item ids must be the world's numbers, as `simulate` writes."""

    recommender: Recommender
    pages: Sequence[str] = ()
    """The names of a chain's pages."""

    @property
    def memory(self) -> int:
        return self.recommender.policy.memory

    def act(self, observation: Observation, k: int, generator: torch.Generator | None = None) -> Slates:
        assert observation.history is not None
        # Negative ids are in no log, so nobody is mistaken for a known user.
        users = pl.Series("user", -1 - torch.arange(len(observation)).numpy())
        ask = partial(self.recommender.recommend, _as_log(observation.history, self.pages), k)
        if observation.pages is None:
            answer = ask(users=users)
        else:
            answer = pl.concat(
                ask(users=users.filter((observation.pages == page).numpy()), page=self.pages[page])
                for page in observation.pages.unique().tolist()
            )
        rows, ranks, items = answer.select(pl.col("user", "rank", "item").cast(pl.Int64)).to_torch().T
        choices = torch.full((len(users), k), NO_ITEM).index_put((-1 - rows, ranks - 1), items)
        return Slates(choices, torch.zeros(choices.shape), torch.ones(choices.shape))


def _as_log(history: History, pages: Sequence[str]) -> pl.DataFrame:
    shown = history.shown
    users, steps, _ = shown.nonzero(as_tuple=True)
    columns: dict[str, Tensor] = {
        "user": -1 - users,
        "session": (history.ends.cumsum(1) - history.ends.long())[users, steps],
        "impression": steps,
        "position": history.positions[shown] + 1,
        "item": history.items[shown],
        "click": history.clicks[shown].byte(),
        "reward": history.rewards[shown],
    }
    log = pl.DataFrame({name: values.numpy() for name, values in columns.items()})
    if not pages or history.context is None:
        return log
    return log.with_columns(page=pl.Series(pages).gather(history.context[users, steps].argmax(1).numpy()))
