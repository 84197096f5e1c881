"""Retrieval: the view that page agents get of the chain model, in training and in serving alike."""

from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding

from rlrecsys.core.observation import NO_ITEM, Observation
from rlrecsys.core.policy import top_slates, without
from rlrecsys.models.chain.items import APPEAL, ItemTable
from rlrecsys.models.chain.model import ChainBelief, ChainModel, Stance
from rlrecsys.models.chain.planning import Plan, plan
from rlrecsys.models.chain.trail import Trail

GAMMA = 0.98
LIKELY, WORTHY, PROMISING = range(3)


class ChainRetriever(nn.Module):
    """A short list joins three rankings, since the likeliest clicks may all lead nowhere.

    They are by odds of a click; by odds × what a click gains, with the pages valued by dynamic programming;
    and by the same with what a click does to the user added, generously. Each is then scaled by taste.
    """

    merits: Tensor  # [3, P, N] for a user with no taste
    vectors: Tensor
    effects: Tensor

    def __init__(self, model: ChainModel, size: int) -> None:
        super().__init__()
        self.size = size
        self.register_buffer("merits", torch.zeros(3, *model.offered.shape))
        self.refresh(model)

    @torch.no_grad()
    def refresh(self, model: ChainModel) -> None:
        for name, values in vars(model.items.expected()).items():
            self.register_buffer(name, values, persistent=False)

    @property
    def table(self) -> ItemTable:
        return ItemTable(self.vectors, self.effects)

    def survey(self, model: ChainModel, trails: Trail, context: Tensor) -> None:
        """Rank each page's items, for users like those at these logged moments."""
        pages = model.shape.pages_in(context)
        with torch.no_grad():
            stance = model.stance(trails, context, self.table)
            usual = [self._usual(model, stance, page) for page in range(len(model.offered))]
            odds, rewards, moves, burdens = map(torch.stack, zip(*usual, strict=True))
            sizes = model.shape.of_pages("size", torch.arange(len(odds)))
            slots = (torch.arange(int(sizes.max())) < sizes[:, None]).float()

            def backup(values: Tensor) -> tuple[Tensor, Tensor]:
                later = GAMMA * moves[..., :-1] @ values
                return rewards + later[:, 1:], later[:, 0]

            best = plan(odds * model.offered, slots, backup)
        promise = self._promise(model, trails, context, pages, best)
        loss = burdens * (moves[:, :1, -1] * best.if_skipped[:, None])
        gains = best.worths - best.values[:, None], best.worths - best.if_skipped[:, None] + 2 * promise
        self.merits = torch.stack([odds, *(odds * gain - 2 * loss for gain in gains)])

    def scores(self, model: ChainModel, belief: ChainBelief, stance: Stance, ranking: int) -> Tensor:
        """Of every modelled item [B, N]."""
        return self._leanings(model, belief, stance).mul_(self.merits[ranking, stance.pages])

    def forward(self, model: ChainModel, belief: ChainBelief, observation: Observation) -> Observation:
        """From an observation of the whole catalogue. An item that the page never showed is no candidate."""
        table, stance = self.table, model.stance(belief.trail, observation.context, self.table)
        found = self._found(model, belief, stance, observation.mask)
        items, kinds = found.clamp(min=0), belief.kinds.exp()
        outlook = model.outlook(stance, items, table)
        clickers = model.chances_alone(stance, outlook) * kinds[:, None]
        effects = model.if_clicked(stance, outlook, clickers)
        rewards, moves = model.prospects(stance, effects)
        chances, values = clickers.sum(2), rewards / model.shape.reward_scale

        own = [chances, values.clamp(min=0).log1p(), (outlook.matches @ kinds[..., None])[..., 0]]
        taste, certainty = kinds @ model.centred_tastes, kinds.amax(1, keepdim=True)
        return Observation(
            mask=found != NO_ITEM,
            context=torch.cat([stance.summary, taste, certainty, stance.recall.facts], 1),
            candidates=items,
            candidate_features=torch.cat([torch.stack(own, 2), outlook.kinship], 2),
            click_chances=chances,
            click_values=values,
            pages=stance.pages,
            recent=belief.trail.items,
            moves=(moves + 1e-9).log(),
            burdens=model.burdens(stance, effects),
        )

    def _found(self, model: ChainModel, belief: ChainBelief, stance: Stance, mask: Tensor) -> Tensor:
        allowed = mask[:, : model.shape.items] & model.offered[stance.pages]
        leanings, found = self._leanings(model, belief, stance), []
        shares = {WORTHY: self.size // 2, LIKELY: self.size // 6}
        for ranking, count in (shares | {PROMISING: self.size - sum(shares.values())}).items():
            scores = self.merits[ranking].index_select(0, stance.pages).mul_(leanings)
            found.append(top_slates(scores, allowed, count).choices)
            allowed = without(allowed, found[-1])
        return torch.cat(found, 1)

    def _leanings(self, model: ChainModel, belief: ChainBelief, stance: Stance) -> Tensor:
        """By what each user's taste and trail multiply each item's odds [B, N]."""
        taste = belief.kinds.exp() @ model.centred_tastes * embedding(stance.pages, model.gates)
        return ((stance.query + taste) @ self.vectors[:-1].T).clamp_(-10, 10).exp_()

    def _usual(self, model: ChainModel, stance: Stance, page: int) -> tuple[Tensor, ...]:
        """Each item's odds, reward, moves and burden on a page, at the mean of the stances there."""
        here = (stance.pages == page).float()
        offsets, skip_moves = (
            (here @ each / here.sum())[None] if here.any() else plain[page, None]
            for each, plain in zip(
                (stance.offsets, stance.skip_moves), model.usual.split(model.sizes[1:], 1), strict=True
            )
        )
        mean = replace(stance, pages=torch.tensor([page]), offsets=offsets, skip_moves=skip_moves)
        effects = (self.effects[:-1, page] + offsets)[None]
        rewards, moves = model.prospects(mean, effects)
        return effects[0, :, APPEAL].exp(), rewards[0], moves[0], model.burdens(mean, effects)[0]

    @torch.enable_grad()
    def _promise(
        self, model: ChainModel, trails: Trail, context: Tensor, pages: Tensor, best: Plan
    ) -> Tensor:
        """What a click on each item adds to later steps [N], to first order in the trail's vectors."""
        shift = torch.zeros(self.vectors.shape[1], requires_grad=True)
        stance = model.stance(trails, context, ItemTable(self.vectors + shift, self.effects))
        sizes = model.shape.of_pages("size", pages)[:, None]
        slates = best.merits.topk(min(int(sizes.max()), best.merits.shape[1])).indices[pages]
        slots = torch.arange(slates.shape[1]).expand_as(slates)
        outlook = model.outlook(stance, slates, self.table)
        clickers = model.forecast(stance, outlook, slots, slots < sizes).chances * model.prior.softmax(0)
        rewards, moves = model.prospects(stance, model.if_clicked(stance, outlook, clickers))
        later = GAMMA * moves[..., :-1] @ best.values
        worth = later[:, 0].sum() + (clickers.sum(2) * (rewards + later[:, 1:] - later[:, :1])).sum()
        (slope,) = torch.autograd.grad(worth / (trails.items[:, -1] != NO_ITEM).sum().clamp(min=1), shift)
        return self.vectors[:-1] @ slope
