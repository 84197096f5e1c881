"""Retrieval: the view that page agents get of the chain model, in training and in serving alike."""

from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding

from rlrecsys.core.observation import NO_ITEM, Observation
from rlrecsys.core.policy import top_slates, without
from rlrecsys.models.chain.items import APPEAL, ItemTable
from rlrecsys.models.chain.model import ChainBelief, ChainModel, ChainUserState
from rlrecsys.models.chain.planning import Plan, plan
from rlrecsys.models.chain.recent_history import RecentHistory
from rlrecsys.models.chain.returning import Returning

GAMMA = 0.98
LIKELY, WORTHY, RETAINING = range(3)


class ChainRetriever(nn.Module):
    """A short list joins three rankings, since the likeliest clicks may all lead nowhere.

    They are by odds of a click; by odds × what a click gains, with the pages valued by dynamic programming;
    and by the same with what a click does to the user added, generously. Each is then scaled by taste.
    """

    retrieval_scores: Tensor  # [3, P, N] for a user with no taste
    vectors: Tensor
    effects: Tensor

    def __init__(self, model: ChainModel, size: int, returning: Returning | None = None) -> None:
        super().__init__()
        self.size, self.returning = size, None if returning is None else returning.resized(model.shape.items)
        self.register_buffer("retrieval_scores", torch.zeros(3, *model.offered.shape))
        self.refresh(model)

    @torch.no_grad()
    def refresh(self, model: ChainModel) -> None:
        for name, values in vars(model.items.expected()).items():
            self.register_buffer(name, values, persistent=False)

    @property
    def item_features(self) -> Tensor:
        return self.vectors

    @property
    def table(self) -> ItemTable:
        return ItemTable(self.vectors, self.effects)

    def survey(self, model: ChainModel, histories: RecentHistory, context: Tensor) -> None:
        """Rank each page's items, for users like those at these logged decision points."""
        pages = model.shape.pages_in(context)
        with torch.no_grad():
            user_state = model.user_state(histories, context, self.table)
            usual = [self._usual(model, user_state, page) for page in range(len(model.offered))]
            odds, rewards, moves, exit_hazards = map(torch.stack, zip(*usual, strict=True))
            sizes = model.shape.of_pages("size", torch.arange(len(odds)))
            slots = (torch.arange(int(sizes.max())) < sizes[:, None]).float()

            def backup(values: Tensor) -> tuple[Tensor, Tensor]:
                later = GAMMA * moves[..., :-1] @ values
                return rewards + later[:, 1:], later[:, 0]

            best = plan(odds * model.offered, slots, backup)
        retention_effect = self._retention_effects(model, histories, context, pages, best)
        if self.returning is not None:  # later visits are worth about as much as this one
            retention_effect = retention_effect + self.returning.effects * best.values.mean().abs()
        loss = exit_hazards * (moves[:, :1, -1] * best.if_skipped[:, None])
        gains = (
            best.worths - best.values[:, None],
            best.worths - best.if_skipped[:, None] + 2 * retention_effect,
        )
        self.retrieval_scores = torch.stack([odds, *(odds * gain - 2 * loss for gain in gains)])

    def scores(
        self, model: ChainModel, belief: ChainBelief, user_state: ChainUserState, ranking: int
    ) -> Tensor:
        """Of every modelled item [B, N]."""
        return self._leanings(model, belief, user_state).mul_(
            self.retrieval_scores[ranking, user_state.pages]
        )

    def forward(self, model: ChainModel, belief: ChainBelief, observation: Observation) -> Observation:
        """From an observation of the whole catalogue. An item that the page never showed is no candidate."""
        table, user_state = self.table, model.user_state(belief.recent, observation.context, self.table)
        found = self._found(model, belief, user_state, observation.mask)
        items, classes = found.clamp(min=0), belief.classes.exp()
        predictions = model.predict(user_state, items, table)
        clickers = model.chances_alone(user_state, predictions) * classes[:, None]
        effects = model.if_clicked(user_state, predictions, clickers)
        rewards, moves = model.click_outcomes(user_state, effects)
        chances, values = clickers.sum(2), rewards / model.shape.reward_scale

        own = [chances, values.clamp(min=0).log1p(), (predictions.matches @ classes[..., None])[..., 0]]
        taste, certainty = classes @ model.centred_tastes, classes.amax(1, keepdim=True)
        seen = Observation(
            mask=found != NO_ITEM,
            context=torch.cat([user_state.summary, taste, certainty, user_state.recall.facts], 1),
            candidates=items,
            candidate_features=torch.cat([torch.stack(own, 2), predictions.kinship], 2),
            click_chances=chances,
            click_values=values,
            pages=user_state.pages,
            recent=belief.recent.items,
            moves=(moves + 1e-9).log(),
            exit_hazards=model.exit_hazards(user_state, effects),
        )
        return seen if self.returning is None else self.returning(seen, belief.recent, model.shape)

    def _found(
        self, model: ChainModel, belief: ChainBelief, user_state: ChainUserState, mask: Tensor
    ) -> Tensor:
        allowed = mask[:, : model.shape.items] & model.offered[user_state.pages]
        leanings, found = self._leanings(model, belief, user_state), []
        shares = {WORTHY: self.size // 2, LIKELY: self.size // 6}
        for ranking, count in (shares | {RETAINING: self.size - sum(shares.values())}).items():
            scores = self.retrieval_scores[ranking].index_select(0, user_state.pages).mul_(leanings)
            found.append(top_slates(scores, allowed, count).choices)
            allowed = without(allowed, found[-1])
        return torch.cat(found, 1)

    def _leanings(self, model: ChainModel, belief: ChainBelief, user_state: ChainUserState) -> Tensor:
        """By what each user's taste and recent history multiply each item's odds [B, N]."""
        taste = belief.classes.exp() @ model.centred_tastes * embedding(user_state.pages, model.gates)
        return ((user_state.query + taste) @ self.vectors[:-1].T).clamp_(-10, 10).exp_()

    def _usual(self, model: ChainModel, user_state: ChainUserState, page: int) -> tuple[Tensor, ...]:
        """Each item's odds, reward, moves and exit hazard on a page, at the mean of the user states there."""
        here = (user_state.pages == page).float()
        offsets, skip_moves = (
            (here @ each / here.sum())[None] if here.any() else plain[page, None]
            for each, plain in zip(
                (user_state.offsets, user_state.skip_moves),
                model.usual.split(model.sizes[1:], 1),
                strict=True,
            )
        )
        mean = replace(user_state, pages=torch.tensor([page]), offsets=offsets, skip_moves=skip_moves)
        effects = (self.effects[:-1, page] + offsets)[None]
        rewards, moves = model.click_outcomes(mean, effects)
        return effects[0, :, APPEAL].exp(), rewards[0], moves[0], model.exit_hazards(mean, effects)[0]

    @torch.enable_grad()
    def _retention_effects(
        self, model: ChainModel, histories: RecentHistory, context: Tensor, pages: Tensor, best: Plan
    ) -> Tensor:
        """What a click on each item adds to later steps [N], to first order in the history's vectors."""
        shift = torch.zeros(self.vectors.shape[1], requires_grad=True)
        user_state = model.user_state(histories, context, ItemTable(self.vectors + shift, self.effects))
        sizes = model.shape.of_pages("size", pages)[:, None]
        slates = best.scores.topk(min(int(sizes.max()), best.scores.shape[1])).indices[pages]
        slots = torch.arange(slates.shape[1]).expand_as(slates)
        predictions = model.predict(user_state, slates, self.table)
        clickers = model.forecast(
            user_state, predictions, slots, slots < sizes
        ).chances * model.prior.softmax(0)
        rewards, moves = model.click_outcomes(user_state, model.if_clicked(user_state, predictions, clickers))
        later = GAMMA * moves[..., :-1] @ best.values
        worth = later[:, 0].sum() + (clickers.sum(2) * (rewards + later[:, 1:] - later[:, :1])).sum()
        (slope,) = torch.autograd.grad(worth / (histories.items[:, -1] != NO_ITEM).sum().clamp(min=1), shift)
        return self.vectors[:-1] @ slope
