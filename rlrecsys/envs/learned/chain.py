"""A chain in which a fitted model plays the users."""

from dataclasses import replace

import torch
from torch import Tensor

from rlrecsys.core.observation import NO_ITEM, Observation
from rlrecsys.core.policy import uniform_like
from rlrecsys.envs.chain_world import draw_moves
from rlrecsys.envs.learned.base import InitialStates, LearnedWorld, Visitor
from rlrecsys.envs.world import Response
from rlrecsys.models.chain.items import ItemTable
from rlrecsys.models.chain.model import ChainBelief, ChainModel
from rlrecsys.models.chain.recent_history import RecentHistory


class FittedChain(LearnedWorld[ChainModel]):
    """Users click, buy, change page and leave as the chain model predicts. The context has the present page.

    Reward: a mere click's, plus the expected size of a purchase where one is drawn.
    """

    task = "chain"
    effects: Tensor

    @torch.no_grad()
    def __init__(self, model: ChainModel, initial_states: InitialStates, horizon: int, repeats: bool) -> None:
        super().__init__(model, initial_states, horizon, repeats)
        self.pages = {page.name: page.size for page in model.shape.pages}
        self.slate_size, self.reward_scale = max(self.pages.values()), model.shape.reward_scale
        table = model.items.expected()
        self.register_buffer("item_features", table.vectors)
        self.register_buffer("effects", table.effects)

    def observe(self, state: Visitor) -> Observation:
        return Observation(state.mask, state.context, pages=self.model.shape.pages_in(state.context))

    def step(self, state: Visitor, choices: Tensor, generator: torch.Generator) -> tuple[Visitor, Response]:
        model, shape, table = self.model, self.model.shape, ItemTable(self.item_features, self.effects)
        user_state, classes = (
            model.user_state(state.belief.recent, state.context, table),
            state.belief.classes.exp(),
        )
        slots = torch.arange(choices.shape[1], device=self.device).expand_as(choices)
        items = choices.where(slots < shape.of_pages("size", user_state.pages)[:, None], NO_ITEM)
        predictions, shown = model.predict(user_state, items, table), items != NO_ITEM
        forecast = model.forecast(user_state, predictions, slots, shown)
        clicks = model.rule.draw(forecast, classes, generator)

        effects = model.if_clicked(user_state, predictions, forecast.chances * classes[:, None])
        buying, plain, extra = model.payoffs(user_state.pages, effects)
        bought = clicks & (uniform_like(buying, generator) < buying)
        if_skipped = shape.of_pages("skip_reward", user_state.pages)[:, None] * shown
        moves = model.moves(user_state, effects, shown, clicks, bought)
        pages, left = draw_moves(moves, generator)
        expected = if_skipped.lerp(plain + buying * extra, forecast.marginal(classes)).sum(1)
        rewards = (plain + bought * extra).where(clicks, if_skipped)
        response = Response(items, clicks, rewards, left, expected, (-moves[:, -1]).sigmoid())

        step = RecentHistory.of(response.as_history(state.context), shape)
        step.ends = torch.zeros_like(step.ends)  # what follows is as if the user had stayed
        evidence = model.evidence(forecast, clicks)
        belief = ChainBelief(
            state.belief.recent.windows(step)[:, -1], (state.belief.classes + evidence).log_softmax(1)
        )
        return replace(
            self.moved_on(state, belief, response), context=shape.on_pages(state.context, pages)
        ), response
