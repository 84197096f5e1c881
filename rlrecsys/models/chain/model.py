"""The behaviour model of a chain: skip, click or buy, and then the next page or leaving.

Each is an item's effect on the page, moved by the recent history and by a latent class with a lasting taste.
As in the slate model, Bayes' rule tracks that class from clicks and skips, whoever chose the slates.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn
from torch.nn.functional import elu, embedding, normalize, pad

from rlrecsys.core.batch import Batch
from rlrecsys.core.observation import NO_ITEM, History
from rlrecsys.models.chain.items import (
    APPEAL,
    BUYING,
    EXIT_HAZARD,
    FIRST_MOVE,
    SIZE,
    TRAITS,
    ItemEffects,
    ItemTable,
)
from rlrecsys.models.chain.recent_history import TRACES, HistoryReader, Recall, RecentHistory
from rlrecsys.models.chain.shape import ChainShape
from rlrecsys.models.user.choice import POSITIONS, ChoiceRule, Forecast
from rlrecsys.models.user.config import UserModelConfig

WIDTH, CLASSES, HIDDEN = 16, 32, 32
ATTENTIVE = 20.0


@dataclass
class ChainBelief(Batch):
    recent: RecentHistory  # [B, M]
    classes: Tensor  # [B, Z] log-probabilities


@dataclass
class ChainUserState(Batch):
    """How the recent history and the context dispose each user, on the page that is asking."""

    pages: Tensor  # [B] long
    recall: Recall
    summary: Tensor  # [B, H] the network's hidden layer
    query: Tensor  # [B, D] its product with an item's vector adds to the appeal
    offsets: Tensor  # [B, E] added to every item's effects
    skip_moves: Tensor  # [B, P + 1]
    drift: Tensor  # [B] how far the network strays from the page's own numbers


@dataclass
class Predictions(Batch):
    """What each user would make of C items."""

    effects: Tensor  # [B, C, E] for a user with no taste
    matches: Tensor  # [B, C, Z] what each class's taste adds to the appeal
    scores: Tensor  # [B, C, Z] log-odds against no click
    kinship: Tensor  # [B, C, 2 × TRACES] likeness to each trace, and the item's own weight in it


class ChainModel(nn.Module):
    offered: Tensor
    """Which items the log shows on each page [P, N]."""
    swayed: Tensor
    """The outputs that each of the four moods adds to."""

    def __init__(self, config: UserModelConfig, shape: ChainShape) -> None:
        super().__init__()
        self.config, self.shape = config, shape
        pages, width, classes = len(shape.pages), config.width or WIDTH, config.kinds or CLASSES
        self.items = ItemEffects(shape.items, pages, width, shape.item_feature_size)
        effects = self.items.scales.shape[1]
        self.register_buffer("offered", torch.zeros((pages, shape.items), dtype=torch.bool))
        self.reader, self.rule = HistoryReader(pages), ChoiceRule(shape.several_clicks)
        self.prior = nn.Parameter(torch.zeros(classes))
        self.tastes = nn.Parameter(0.1 * torch.randn(classes, width))
        self.eagerness = nn.Parameter(torch.zeros(classes))
        # Each page's own:
        self.gates = nn.Parameter(torch.ones(pages, width))  # which entries of a vector make items alike
        self.slot_biases = nn.Parameter(torch.zeros(pages, POSITIONS))
        self.sizes = [width, effects, pages + 1]
        self.usual = nn.Parameter(torch.zeros(pages, sum(self.sizes[1:])))  # offsets, and moves after a skip
        self.by_kinship = nn.Parameter(torch.zeros(pages, 2 * TRACES, effects))
        self.by_match = nn.Parameter(torch.zeros(pages, effects))
        self.after_purchase = nn.Parameter(torch.zeros(pages, pages + 1))
        # These two are needed only while fitting.
        self.logger = nn.Parameter(torch.full((pages, 4), 0.5))  # what it knows, and how often it aims
        self.steadiness = nn.Parameter(torch.zeros(pages))  # of the size of an item's purchases
        self.hidden = nn.Linear(TRACES * width + self.reader.fact_size + shape.context_size, HIDDEN)
        self.heads = nn.Parameter(torch.zeros(HIDDEN, pages * sum(self.sizes)))
        # A mood acts directly and on every page, which is learned from far fewer visits than the heads are.
        self.moods = nn.Parameter(torch.zeros(TRACES * TRAITS + HIDDEN, 4))
        outputs = torch.eye(sum(self.sizes))[width:]
        leaving = outputs[effects - 1] + outputs[-1]  # after a click, and after a skip
        self.register_buffer(
            "swayed", torch.stack([*outputs[[APPEAL, BUYING, SIZE]], leaving]), persistent=False
        )
        with torch.no_grad():  # the two traits start out as what recent clicks do to buying and to staying
            self.moods[TRAITS, 1], self.moods[TRAITS + 1, 3] = 0.2, -0.2
            self.gates[:, -TRAITS:] = 0

    def enlarged(self, items: int, feature_map: Tensor) -> "ChainModel":
        """A copy with blank rows for more `items`, and for other features."""
        sizes = {"items": items, "item_feature_size": len(feature_map)}
        model = ChainModel(self.config, self.shape.model_copy(update=sizes))
        weights = self.state_dict() | {"items.feature_map": feature_map}
        for name, fresh in model.state_dict().items():
            fresh[tuple(map(slice, weights[name].shape))] = weights[name]
        return model

    def user_state(self, recent: RecentHistory, context: Tensor, table: ItemTable) -> ChainUserState:
        count = len(self.shape.pages)
        pages, recall = self.shape.pages_in(context) % count, self.reader(recent, table.vectors)
        summary = elu(self.hidden(torch.cat([recall.traces.flatten(1) / 4, recall.facts, context], 1)))
        rows = torch.arange(len(pages), device=pages.device)
        outputs = (summary @ self.heads).view(-1, sum(self.sizes)).index_select(0, rows * count + pages)
        moods = torch.cat([recall.traces[..., -TRAITS:].flatten(1), summary / 8], 1) @ self.moods
        usual = pad(embedding(pages, self.usual), (self.sizes[0], 0))
        query, offsets, skip_moves = (usual + moods @ self.swayed + outputs).split(self.sizes, 1)
        alike = (_of(self.by_kinship, pages)[:, :TRACES, APPEAL, None] * self._focused(recall, pages)).sum(1)
        return ChainUserState(
            pages, recall, summary, query / 4 + alike, offsets, skip_moves, outputs.square().sum(1)
        )

    def predict(self, user_state: ChainUserState, items: Tensor, table: ItemTable) -> Predictions:
        pages, recall, items = user_state.pages, user_state.recall, items.clamp(0, self.shape.items)
        vectors = embedding(items, table.vectors)
        likeness = vectors @ torch.cat([self._focused(recall, pages), user_state.query[:, None]], 1).mT
        repeats = (items[..., None] == recall.items[:, None]).float() @ recall.weights.mT
        kinship, slopes = torch.cat([likeness[..., :-1], repeats], 2), _of(self.by_kinship, pages)
        effects = table.effects_of(items, pages) + user_state.offsets[:, None]
        appeal = (
            effects[..., APPEAL] + likeness[..., -1] + (repeats * slopes[:, None, TRACES:, APPEAL]).sum(2)
        )
        matches = (vectors * embedding(pages, self.gates)[:, None]) @ self.centred_tastes.T
        return Predictions(
            effects + kinship @ slopes, matches, matches + appeal[..., None] + self.eagerness, kinship
        )

    @property
    def centred_tastes(self) -> Tensor:
        return self.tastes - self.prior.softmax(0) @ self.tastes

    def forecast(
        self, user_state: ChainUserState, predictions: Predictions, positions: Tensor, shown: Tensor
    ) -> Forecast:
        """Of a slate whose items are those of `predictions`."""
        positions = positions.clamp(0, POSITIONS - 1)
        scores = (
            predictions.scores + embedding(user_state.pages, self.slot_biases).gather(1, positions)[..., None]
        )
        attention = scores.new_full((len(scores), 1), ATTENTIVE)
        return Forecast(self.rule.chances(scores, positions, shown), attention)

    def chances_alone(self, user_state: ChainUserState, predictions: Predictions) -> Tensor:
        """Of a click on each item by each class, were it all that is shown [B, C, Z]."""
        scores = (predictions.scores + self.slot_biases[user_state.pages, :1, None]).flatten(0, 1)[:, None]
        top = torch.zeros_like(scores[..., 0], dtype=torch.long)
        return self.rule.chances(scores, top, top == 0).view_as(predictions.scores)

    def evidence(self, forecast: Forecast, clicks: Tensor) -> Tensor:
        """The log-likelihood of `clicks` for each class [B, Z]."""
        return self.rule.log_likelihoods(forecast, clicks)[0]

    def if_clicked(self, user_state: ChainUserState, predictions: Predictions, classes: Tensor) -> Tensor:
        """The effects [B, C, E] for whoever clicks, whose class has odds `classes` [B, C, Z]."""
        matches = (normalize(classes, p=1, dim=2) * predictions.matches).sum(2, keepdim=True)
        return torch.addcmul(
            predictions.effects, matches, embedding(user_state.pages, self.by_match)[:, None]
        )

    def payoffs(self, pages: Tensor, effects: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The chance that a click is a purchase, a mere click's reward, and what a purchase adds [B, C]."""
        plain, largest = (
            self.shape.of_pages(fact, pages)[:, None] for fact in ("plain_reward", "largest_reward")
        )
        extra = (self.shape.reward_scale * effects[..., SIZE].exp()).minimum(largest - plain)
        return effects[..., BUYING].sigmoid(), plain, extra

    def moves(
        self, user_state: ChainUserState, effects: Tensor, shown: Tensor, clicks: Tensor, bought: Tensor
    ) -> Tensor:
        """After a slate: log-chances of each next page for those who stay, then the log-odds of leaving."""
        clicked = (normalize(clicks.float(), p=1)[..., None] * effects[..., FIRST_MOVE:]).sum(1)
        clicked = clicked + bought.any(1, keepdim=True) * embedding(user_state.pages, self.after_purchase)
        moves = settled(clicked.where(clicks.any(1, keepdim=True), user_state.skip_moves))
        exit_hazard = (self.exit_hazards(user_state, effects) * shown).sum(1, keepdim=True)
        return moves + pad(exit_hazard, (moves.shape[1] - 1, 0))

    def exit_hazards(self, user_state: ChainUserState, effects: Tensor) -> Tensor:
        """What showing each item adds to the log-odds of leaving [B, C]."""
        return (effects[..., EXIT_HAZARD] - user_state.offsets[:, EXIT_HAZARD, None]) / 2

    def click_outcomes(self, user_state: ChainUserState, effects: Tensor) -> tuple[Tensor, Tensor]:
        """A click's reward [B, C], and the chance of each move after a skip or it [B, 1 + C, P + 1]."""
        buying, plain, extra = self.payoffs(user_state.pages, effects)
        moves = effects[..., FIRST_MOVE:]
        bought = moves + embedding(user_state.pages, self.after_purchase)[:, None]
        clicked = torch.lerp(_chances(moves), _chances(bought), buying[..., None])
        return plain + buying * extra, torch.cat([_chances(user_state.skip_moves[:, None]), clicked], 1)

    @torch.no_grad()
    def follow(
        self,
        history: History,
        context: Tensor,
        table: ItemTable | None = None,
        belief: ChainBelief | None = None,
    ) -> ChainBelief:
        """What a history says of users who now ask in `context`."""
        table = self.items.expected() if table is None else table
        return self.asking(self.read(history, context, table, belief), context)

    @torch.no_grad()
    def read(
        self, history: History, context: Tensor, table: ItemTable, belief: ChainBelief | None = None
    ) -> ChainBelief:
        """The steps alone, which may go on from an earlier `belief`."""
        history, shape = history.last(self.config.memory), self.shape
        if belief is None:
            belief = ChainBelief(
                RecentHistory.blank(len(history), shape), self.prior.expand(len(history), -1)
            )
        histories, classes = belief.recent.windows(RecentHistory.of(history, shape)), belief.classes
        present = history.shown.any(2).nonzero()
        # An item taken outside any list is weighed as if it had been shown alone.
        for part in filter(len, present.split(4096)):
            rows, places = part.unbind(1)
            steps = history[rows, places]
            back_then = context[rows] if steps.context is None else steps.context
            user_state = self.user_state(histories[rows, places], back_then, table)
            predictions = self.predict(user_state, steps.items, table)
            forecast = self.forecast(user_state, predictions, steps.positions, steps.shown)
            classes = classes.index_add(0, rows, self.evidence(forecast, steps.clicks))
        return ChainBelief(histories[:, -1], classes.log_softmax(1))

    def asking(self, belief: ChainBelief, context: Tensor) -> ChainBelief:
        """A request need not say whether it opens a visit, but often its page does."""
        recent, shape = replace(belief.recent, ends=belief.recent.ends.clone()), self.shape
        opens = shape.of_pages("opens", shape.pages_in(context) % len(shape.pages))
        begun = (recent.pages[:, -1] < len(shape.pages)) | (recent.items[:, -1] != NO_ITEM)
        recent.ends[:, -1] = (recent.ends[:, -1] & (opens > 0.01)) | (opens > 0.99) | ~begun
        return ChainBelief(recent, belief.classes)

    def _focused(self, recall: Recall, pages: Tensor) -> Tensor:
        return recall.traces * embedding(pages, self.gates)[:, None] / self.gates.shape[1]


def settled(moves: Tensor) -> Tensor:
    """With the pages' logits normalised, so that one softmax over them and leaving gives every chance."""
    return torch.cat([moves[..., :-1].log_softmax(-1), moves[..., -1:]], -1)


def _chances(moves: Tensor) -> Tensor:
    leave = moves[..., -1:].sigmoid()
    return torch.cat([moves[..., :-1].softmax(-1) * (1 - leave), leave], -1)


def _of(tables: Tensor, pages: Tensor) -> Tensor:
    """`tables[pages]`, with a far quicker gradient."""
    return tables.index_select(0, pages)
