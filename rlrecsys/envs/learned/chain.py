"""A chain in which a fitted model plays the users, and the same seen through its short list."""

from dataclasses import dataclass

import torch
from torch import Tensor

from rlrecsys.core.batch import Batch
from rlrecsys.core.observation import NO_ITEM, History, Observation
from rlrecsys.core.policy import uniform_like, without
from rlrecsys.envs.chain_world import ChainWorld, draw_moves
from rlrecsys.envs.learned.slate import InitialStates
from rlrecsys.envs.retrieved import Retrieval, RetrievedWorld
from rlrecsys.envs.world import Response
from rlrecsys.models.chain.items import ItemTable
from rlrecsys.models.chain.model import ChainBelief, ChainModel
from rlrecsys.models.chain.recent_history import RecentHistory
from rlrecsys.models.chain.shortlist import ChainRetriever


@dataclass
class ChainVisitor(Batch):
    initial: Tensor  # [B] long
    belief: ChainBelief
    context: Tensor  # [B, F], with the page
    mask: Tensor  # [B, C] bool


class FittedChain(ChainWorld[ChainVisitor]):
    """Visits begin as logged ones did, on the same page, and go on as the chain model predicts.

    Candidates: those of the initial state, less what is consumed since unless `repeats`.
    Reward: a mere click's, plus the expected size of a purchase where one is drawn.
    Observation: the logged context with the present page. What else a policy knows is in the history.
    """

    effects: Tensor

    @torch.no_grad()
    def __init__(self, model: ChainModel, initial_states: InitialStates, horizon: int, repeats: bool) -> None:
        super().__init__({page.name: page.size for page in model.shape.pages}, horizon)
        self.model, self.initial_states, self.repeats = model.eval(), initial_states, repeats
        self.reward_scale, table = model.shape.reward_scale, model.items.expected()
        self.register_buffer("item_features", table.vectors)
        self.register_buffer("effects", table.effects)
        self.first_beliefs = model.follow(initial_states.history, initial_states.context, table)

    def start(self, users: int, generator: torch.Generator) -> ChainVisitor:
        initial = torch.randint(len(self.initial_states), (users,), generator=generator, device=self.device)
        context, mask = self.initial_states.context[initial], self.initial_states.mask[initial]
        return ChainVisitor(initial, self.first_beliefs[initial], context, mask)

    def initial_history(self, state: ChainVisitor) -> History:
        return self.initial_states.history[state.initial]

    def observe(self, state: ChainVisitor) -> Observation:
        return Observation(state.mask, state.context, pages=self.model.shape.pages_in(state.context))

    def step(
        self, state: ChainVisitor, choices: Tensor, generator: torch.Generator
    ) -> tuple[ChainVisitor, Response]:
        model, shape, table = self.model, self.model.shape, ItemTable(self.item_features, self.effects)
        user_state, classes = (
            model.user_state(state.belief.recent, state.context, table),
            state.belief.classes.exp(),
        )
        items = self.shown(choices, user_state.pages)
        predictions, shown = model.predict(user_state, items, table), items != NO_ITEM
        slots = torch.arange(items.shape[1], device=self.device).expand_as(items)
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
        mask = state.mask if self.repeats else without(state.mask, items.where(clicks, NO_ITEM))
        return ChainVisitor(state.initial, belief, shape.on_pages(state.context, pages), mask), response


class ShortlistedChain(RetrievedWorld):
    """The chain environment: fitted users, as page agents will see real ones when served."""

    def __init__(self, users: FittedChain, retriever: ChainRetriever) -> None:
        super().__init__(users, retriever.size)
        self.model, self.retriever = users.model, retriever

    def _retrieved(self, inner: Batch) -> Retrieval:
        assert isinstance(inner, ChainVisitor)
        return Retrieval(inner, self.retriever(self.model, inner.belief, self.world.observe(inner)))
