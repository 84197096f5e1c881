"""A user model in which a click reveals who the user is, and may also change them.

Who they are is one of Z latent classes. A class has its own taste, eagerness, spending, patience and loyalty,
so it can explain the choice, the reward, leaving and returning at once. Bayes' rule tracks it from all four.
What is left is credited to items, through the few mechanisms in `Effect`.
"""

import copy
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, embedding_bag, pad, softplus

from rlrecsys.core.batch import Batch
from rlrecsys.core.observation import NO_ITEM, History, Observation
from rlrecsys.models.effects.gaps import TINY, Comeback, Gaps
from rlrecsys.models.effects.items import APPEAL, FIRST_TASTE, VALUE, ItemPosterior
from rlrecsys.models.effects.nuisance import Calendar, LoggingPolicy
from rlrecsys.models.effects.traces import RECENT, TraceKeeper, Traces
from rlrecsys.models.user.choice import ChoiceRule, Forecast
from rlrecsys.models.user.config import LogShape, UserModelConfig
from rlrecsys.models.user.satiation import LAGS
from rlrecsys.models.user.scoring import REPEAT_DECAYS

WIDTH, CLASSES = 16, 64
LINKED_ITEMS = 2000
"""Effects of one item on another are counted among this many of the commonest."""
REWARD_SHIFT = 0.03
"""Added to each reward before its log is modelled, or an item that never pays would have a log of −∞."""
CLICKING, SPENDING, STAYING, COMING_BACK, PACE, OFFSETS = range(6)
"""The outcomes to which a class, a context or a moment adds. A query of the taste vectors follows them."""


class Effect(IntEnum):
    """The ways in which what was shown may change a user."""

    RECENT_TASTE = 0
    LASTING_TASTE = 1
    FATIGUE = 2
    REPEATS = 3
    FOLLOW_ON = 4
    SATIATION = 5
    LEAVING = 6
    RETURNING = 7
    ENGAGEMENT = 8
    EXIT_HAZARD = 9
    SHOWN_RETURNING = 10
    SHOWN_ENGAGEMENT = 11


def weakened(lifts: Tensor, shares: Tensor) -> Tensor:
    """With its share of the odds that each link adds. That share of so large a log would be far less."""
    return (shares[Effect.FOLLOW_ON] * lifts.expm1()).log1p()


@dataclass
class EffectsBelief(Batch):
    traces: Traces
    classes: Tensor  # [B, Z] log-probabilities


class EffectsModel(nn.Module):
    placed_vectors: Tensor
    """Each item's row at the posterior's mean. While fitting, it is a draw."""
    links: Tensor
    """What a click on one item adds to the log-odds of another [M + 1, M + 1]. The last is blank."""
    reach: Tensor
    """For how many clicks a link holds; 0 where there are none."""
    shown_rewards: Tensor
    """What merely showing an item earns on average, which is where refunds and dislikes count."""
    dispersion: Tensor
    """The squared coefficient of variation of one item's reward."""
    sharpness: Tensor
    """What the classes' differences in taste are multiplied by, once fitted."""
    longest_visit: Tensor
    capped: Tensor
    """Whether the site ends a visit at that length. If not, it is merely the longest that was logged."""
    shares: Tensor
    """How much of each `Effect` shows in held-out users, with its interval [E, 3]; 0 if it is absent."""
    credits: Tensor
    """The share of each that counts as caused."""
    strengths: Tensor
    """What each `Effect` is multiplied by. A ranker predicts with all of it, be it caused or not."""
    class_chances: Tensor  # [Z, N] of a click by a user with no history
    class_totals: Tensor
    link_targets: Tensor  # [T] the items that any link leads to, which are few
    target_links: Tensor  # [M + 1, T] their columns of `links`
    curves: Tensor

    def __init__(self, config: UserModelConfig, shape: LogShape) -> None:
        super().__init__()
        self.config, self.shape = config.model_copy(update={"state": "traces"}), shape
        width, classes = config.width or WIDTH, config.kinds or CLASSES
        self.posterior, self.keeper = ItemPosterior(shape.items, width), TraceKeeper(width)
        self.rule, self.gaps = ChoiceRule(shape.several_clicks), Gaps()
        self.logger = LoggingPolicy(shape.items, shape.context_size, width)
        self.calendar = Calendar(OFFSETS + width)
        self.prior = nn.Parameter(torch.zeros(classes))
        self.class_factors = nn.Parameter(torch.zeros(classes, OFFSETS + width))
        # What ties patience to taste, say, is learned from all classes at once, and so far sooner.
        self.class_mixing = nn.Parameter(torch.zeros(OFFSETS + width, OFFSETS + width))
        self.usual = nn.Parameter(torch.zeros(OFFSETS))
        self.by_context = nn.Parameter(torch.zeros(shape.context_size, OFFSETS + width))
        # How much the class and each trace of taste weigh: over all, and in each dimension.
        self.gates = nn.Parameter(pad(torch.tensor([[1.0], [0.0], [0.0], [0.1]]), (0, width)))
        self.repeats = nn.Parameter(torch.zeros(len(REPEAT_DECAYS)))
        self.link_scale = nn.Parameter(torch.ones(()))
        # By the steps since the last click: an offset, and the weight of one group's clicks at each lag.
        self.satiety = nn.Parameter(pad(torch.full((LAGS, LAGS), 0.25), (1, 0), value=-1.25))
        self.attentive = nn.Parameter(torch.tensor(3.0))
        self.by_visit = nn.Parameter(torch.zeros(8, 3))  # on staying, coming back, and the pace of that
        self.hastening = nn.Parameter(torch.zeros(()))
        self.ceilings = nn.Parameter(torch.tensor([4.5, 3.5]))  # of staying and of coming back
        linked = min(shape.items, LINKED_ITEMS) + 1
        for name, values in {
            "placed_vectors": torch.zeros_like(self.posterior.means.data),
            "links": torch.zeros(linked, linked),
            "reach": torch.tensor(0),
            "shown_rewards": torch.zeros(shape.items),
            "dispersion": torch.tensor(1.0),
            "sharpness": torch.tensor(1.0),
            "longest_visit": torch.tensor(0),
            "capped": torch.tensor(False),
            "shares": torch.zeros(len(Effect), 3),
            "credits": torch.zeros(len(Effect)),
        }.items():
            self.register_buffer(name, values)
        self.register_buffer("strengths", torch.ones(len(Effect)), persistent=False)
        curves = torch.tensor(REPEAT_DECAYS)[:, None] ** torch.arange(RECENT)
        self.register_buffer("curves", curves, persistent=False)
        self.register_load_state_dict_post_hook(EffectsModel.refresh)
        self.refresh()

    @torch.no_grad()
    def refresh(self, *ignored: Any) -> None:
        """Bring what follows from the weights up to date."""
        chances = self.tables(self.placed_vectors)[0].contiguous()
        self.register_buffer("class_chances", chances, persistent=False)
        self.register_buffer("class_totals", chances.sum(1), persistent=False)
        self.register_buffer("link_targets", self.links.any(0).nonzero()[:, 0], persistent=False)
        self.register_buffer("target_links", self.links[:, self.link_targets].contiguous(), persistent=False)

    def at_strengths(self, strengths: Tensor) -> Self:
        model = copy.deepcopy(self).requires_grad_(False)
        model.strengths = strengths.clone()
        return model

    @property
    def vectors(self) -> Tensor:
        return self.placed_vectors[:, FIRST_TASTE:]

    @property
    def classes(self) -> Tensor:
        """What each class adds to each outcome, and its taste [Z, OFFSETS + D]."""
        return torch.addmm(self.class_factors, self.class_factors, self.class_mixing, alpha=0.5)

    def rows(self, items: Tensor) -> Tensor:
        return embedding(items.clamp(min=0), self.placed_vectors)

    def situation(self, context: Tensor) -> Tensor:
        """What the context adds to each outcome, and its query [B, OFFSETS + D]."""
        return context @ self.by_context / 4 + pad(self.usual, (0, self.vectors.shape[1]))

    def appeal_effects(self, traces: Traces, items: Tensor) -> Tensor:
        """What each of the first five `Effect`s adds to the log-odds of `items` [B, K, 5]."""
        likeness = self.rows(items)[..., FIRST_TASTE:] @ self._trace_queries(traces).mT
        repeats = (items[..., None] == traces.recent[:, None]).float() @ (self.repeats @ self.curves)
        sources, targets = self.linked(traces.recent[:, : max(1, int(self.reach))]), self.linked(items)
        lifts = self.link_scale * self.links[sources[:, None], targets[..., None]].amax(2)
        return torch.cat([likeness, repeats[..., None], lifts[..., None]], 2)

    def lifts(self, traces: Traces) -> Tensor:
        """The follow-on effect on each of `link_targets` [B, T]. A second cause adds nothing to a first."""
        sources, blank = self.linked(traces.recent[:, : max(1, int(self.reach))]), len(self.links) - 1
        return self.link_scale * embedding_bag(sources, self.target_links, mode="max", padding_idx=blank)

    def satiation(self, traces: Traces) -> Tensor:
        """What the latest clicks, and their crowding in one group, take from the log-odds of looking [B]."""
        # It can only grow with the clicks, which keeps it right for lists more crowded than the log's.
        clicks = traces.group_clicks
        idle = (clicks.sum(2).flip(1).cumsum(1)[:, :-1] == 0).sum(1)
        weights = embedding(idle, self.satiety)
        crowding = (weights[:, None, 1:].abs() @ clicks)[:, 0].amax(1)
        return -softplus(4 * (crowding + weights[:, 0]))

    def carried(self, traces: Traces) -> Tensor:
        """What the items so far add to the log-odds of leaving, of a return, and of any click [B, 3]."""
        return (traces.effects * self.strengths[Effect.LEAVING :]).unflatten(1, (2, 3)).sum(1)

    def forecast(self, traces: Traces, situation: Tensor, steps: History) -> Forecast:
        """What each class would click among the items of `steps` [B, K]."""
        rows = self.rows(steps.items)
        effects, lifts = self.appeal_effects(traces, steps.items).tensor_split([Effect.FOLLOW_ON], 2)
        scores = effects @ self.strengths[: Effect.FOLLOW_ON] + weakened(lifts[..., 0], self.strengths)
        scores = scores + (rows[..., FIRST_TASTE:] * situation[:, None, OFFSETS:]).sum(2)
        scores = self._lasting_scores(rows) + (scores + self._eagerness(traces, situation))[..., None]
        chances = self.rule.chances(scores, steps.positions, steps.listed)
        return Forecast(chances, self.looking(traces)[:, None])

    def looking(self, traces: Traces) -> Tensor:
        return self.attentive + self.strengths[Effect.SATIATION] * self.satiation(traces)

    def catalogue_scores(self, belief: EffectsBelief, context: Tensor, mask: Tensor) -> Tensor:
        """Log-odds against no click for the first C items [B, C]."""
        count = mask.shape[1]
        scores = self.taste_scores(
            belief, context, self.class_chances[None, :, :count], self.vectors[None, :count]
        )
        return self.after_clicks(scores, belief.traces, belief.traces.recent)

    def tables(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """For the items of `rows`: each class's chance of a click [..., Z, C], and vectors [..., C, D]."""
        return self._lasting_scores(rows).sigmoid().mT, rows[..., FIRST_TASTE:]

    def taste_scores(
        self, belief: EffectsBelief, context: Tensor, chances: Tensor, vectors: Tensor
    ) -> Tensor:
        """[B, C], from `tables` whose first dimension is 1 if everyone has the same items, and else B."""
        situation, by_table = self.situation(context), (len(chances), -1)
        query = situation[:, OFFSETS:] + self.strengths[: Effect.REPEATS] @ self._trace_queries(belief.traces)
        scores = belief.classes.exp().unflatten(0, by_table).bmm(chances).logit_(1e-6)
        scores = scores.baddbmm_(query.unflatten(0, by_table), vectors.mT).flatten(0, 1)
        return scores.add_(self._eagerness(belief.traces, situation))

    def after_clicks(self, scores: Tensor, traces: Traces, places: Tensor) -> Tensor:
        """Adds repeats and links in place. Linked items come first, and the recent ones are at `places`."""
        count = int(scores.shape[1])  # a constant, also in a trace
        inside = (traces.recent != NO_ITEM) & (places < count)
        repeats = self.strengths[Effect.REPEATS] * (self.repeats @ self.curves) * inside
        if self.reach and len(targets := self.link_targets):
            lifts = weakened(self.lifts(traces), self.strengths) * (targets < count)
            scores.scatter_add_(1, (targets * (targets < count)).expand_as(lifts), lifts)
        return scores.scatter_add_(1, places * inside, repeats)

    def values(self, logs: Tensor) -> Tensor:
        """Rewards in units of `reward_scale`, from what is modelled."""
        return logs.exp() - REWARD_SHIFT if self.shape.reward_variance else torch.ones_like(logs)

    def log_values(self, situation: Tensor, items: Tensor) -> Tensor:
        """For a click on each of `items` by each class [B, K, Z]."""
        own = self.rows(items)[..., VALUE] + situation[:, SPENDING, None]
        return own[..., None] + self.classes[:, SPENDING]

    def staying(self, after: Traces, situation: Tensor, steps: History) -> Tensor:
        """The chance that each class goes on with the visit after `steps` [B, Z]."""
        facts = self._visit_facts(after, steps, after.clicks[:, 0], self.keeper.kept[0, -2])
        own = situation[:, STAYING] + facts @ self.by_visit[:, 0] - self.carried(after)[:, 0]
        return self.ceilings[0].sigmoid() * (own[:, None] + self.classes[:, STAYING]).sigmoid()

    def comeback(self, after: Traces, situation: Tensor, steps: History) -> Comeback:
        """Were the visit to end after `steps`."""
        facts = self._visit_facts(after, steps, after.clicks[:, 1], self.keeper.kept[0, -1])
        won, own = self.carried(after)[:, 1], facts @ self.by_visit[:, 1:]
        own = own + situation[:, COMING_BACK : PACE + 1] + torch.stack([won, self.hastening * won], 1)
        odds, pace = (own[:, None] + self.classes[:, COMING_BACK : PACE + 1]).unbind(2)
        return Comeback(self.ceilings[1].sigmoid() * odds.sigmoid(), pace.clamp(-8, 8).exp())

    def reward_evidence(self, situation: Tensor, steps: History) -> Tensor:
        """The gamma quasi-likelihood of the clicks' rewards [B, Z], right on average for any tail."""
        evidence = situation.new_zeros((len(steps), len(self.prior)))
        if not self.shape.reward_variance:
            return evidence
        rows = steps.clicks.nonzero()[:, 0]
        logs = self.log_values(situation[rows], steps.items[steps.clicks, None])[:, 0]
        paid = steps.rewards[steps.clicks, None].clamp(min=0) / self.shape.reward_scale + REWARD_SHIFT
        return evidence.index_add(0, rows, -(paid * (-logs).exp() + logs) / self.dispersion)

    def evidence(self, forecast: Forecast, after: Traces, situation: Tensor, steps: History) -> Tensor:
        """What `steps` say of the class [B, Z], for users who are still here or are here again."""
        clicks = torch.logaddexp(*self.rule.log_likelihoods(forecast, steps.clicks & steps.listed))
        if (outside := steps.clicks & ~steps.listed).any():  # each was picked from the whole catalogue
            picks = self.class_chances.T[steps.items[outside]] / self.class_totals
            clicks = clicks.index_add(0, outside.nonzero()[:, 0], (picks + TINY).log())
        present = self.staying(after, situation, steps)
        if steps.ends.any():
            leaving = 1 - present * (after.depth < self.longest_visit)[:, None]
            back = leaving * self.comeback(after, situation, steps).chance
            present = back.where(steps.ends[:, None], present)
        return clicks + self.reward_evidence(situation, steps) + (present + TINY).log()

    def advance(self, belief: EffectsBelief, steps: History, context: Tensor) -> EffectsBelief:
        """One step [B, K] later."""
        situation = self.situation(context if steps.context is None else steps.context)
        after = self.keeper.stepped(belief.traces, steps, self.placed_vectors)
        evidence = self.evidence(self.forecast(belief.traces, situation, steps), after, situation, steps)
        return EffectsBelief(self.keeper.ended(after, steps.ends), (belief.classes + evidence).log_softmax(1))

    def answered(
        self, belief: EffectsBelief, asked: Observation, step: History
    ) -> tuple[EffectsBelief, Tensor]:
        """The belief after `step` [B, 1, K], and the chance that the visit goes on."""
        after = self.advance(belief, step[:, 0], asked.context)
        staying = self.staying(after.traces, self.situation(asked.context), step[:, 0])
        return after, (staying * belief.classes.exp()).sum(1)

    @torch.no_grad()
    def follow(self, history: History, context: Tensor, belief: EffectsBelief | None = None) -> EffectsBelief:
        """From the steps of `history` that the model can remember, or from a `belief` and a few new steps."""
        if belief is not None:
            for step in range(history.items.shape[1]):
                belief = self.advance(belief, history[:, step], context)
            return belief
        history = history.last(self.config.memory)
        size = max(1, 2**15 // max(1, history.items[:1].numel()))  # small enough to stay in the cache
        parts = [
            self._follow(history[first : first + size], context[first : first + size])
            for first in range(0, len(context), size)
        ]
        return parts[0] if len(parts) == 1 else EffectsBelief.concatenate(parts)

    def _follow(self, history: History, context: Tensor) -> EffectsBelief:
        traces, classes = self.keeper.blank(len(context)), self.prior.expand(len(context), -1)
        users, places = history.shown.any(2).nonzero(as_tuple=True)
        if len(users):
            steps, firsts = history[users, places], pad(users.diff() > 0, (1, 0), value=True)
            situation = self.situation(context[users] if steps.context is None else steps.context)
            before, after = self.keeper.along(steps, firsts, self.placed_vectors)
            evidence = self.evidence(self.forecast(before, situation, steps), after, situation, steps)
            classes, lasts = classes.index_add(0, users, evidence), firsts.roll(-1)
            traces = traces.with_rows(users[lasts], self.keeper.ended(after[lasts], steps.ends[lasts]))
        return EffectsBelief(traces, classes.log_softmax(1))

    def _eagerness(self, traces: Traces, situation: Tensor) -> Tensor:
        return situation[:, CLICKING, None] + self.carried(traces)[:, 2:]

    def _lasting_scores(self, rows: Tensor) -> Tensor:
        tastes = self.classes[:, OFFSETS:] * self._gates[0]
        tastes = torch.lerp(self.prior.softmax(0) @ tastes, tastes, self.sharpness)
        weights = torch.cat([torch.ones_like(tastes[:, :1]), tastes], 1)
        inputs = torch.cat([rows[..., APPEAL, None], rows[..., FIRST_TASTE:]], -1)
        return nn.functional.linear(inputs, weights, self.classes[:, CLICKING])

    @property
    def _gates(self) -> Tensor:
        return (self.gates[:, :1] + self.gates[:, 1:]) / 4

    @property
    def trace_gates(self) -> Tensor:
        """[3, D]. Skipping an item can lower the appeal of its like, and never raise it."""
        return torch.cat([self._gates[1:3] / 4, -self.gates[3, :1].abs() * self._gates[:1].abs()])

    def _trace_queries(self, traces: Traces) -> Tensor:
        return traces.tastes * self.trace_gates

    def linked(self, items: Tensor) -> Tensor:
        blank = len(self.links) - 1
        return items.where((items != NO_ITEM) & (items < blank), blank)

    def _visit_facts(self, after: Traces, steps: History, clicks: Tensor, kept: Tensor) -> Tensor:
        """The steps fade as the `clicks` do, so a visit longer than any logged one still adds up."""
        depth, visits = after.depth.float(), after.visits.clamp(max=12).float()
        faded = (1 - kept**depth) / (1 - kept).clamp(min=1e-4)
        facts = [depth == 1, depth.clamp(max=4).log(), faded / 4, visits == 0, visits.log1p()]
        return torch.stack([*facts, steps.clicks.any(1), clicks / 2, clicks.log1p()], 1)
