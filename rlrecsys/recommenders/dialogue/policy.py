"""The conversational recommender, personalised by segment or by state (den Hengst et al., arXiv 1908.00286).

A log gives the belief before the first word, and what visitors want. The catalogue gives the questions.
The hierarchy first imitates a tuned rule, and then learns by REINFORCE on simulated visitors.
"""

import copy
from functools import cached_property
from typing import TYPE_CHECKING, Literal, Self

import torch
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn.functional import one_hot

from rlrecsys.agents.shipped import FittedPolicy, PolicySpec
from rlrecsys.core.errors import InputError
from rlrecsys.core.observation import NO_ITEM, Observation, Slates
from rlrecsys.core.progress import Progress
from rlrecsys.core.seeding import derive_seed, generator_for, seeded
from rlrecsys.data.splits import Part
from rlrecsys.models.descent import descend
from rlrecsys.recommenders.clicks import Clicks
from rlrecsys.recommenders.dialogue.contest import Contest, against_rules
from rlrecsys.recommenders.dialogue.hierarchy import Hierarchy, with_returns
from rlrecsys.recommenders.dialogue.rules import Rule
from rlrecsys.recommenders.dialogue.simulator import Callers, Manners, Simulator, Speaker
from rlrecsys.recommenders.dialogue.talk import Questions
from rlrecsys.recommenders.histories import latest_items
from rlrecsys.recommenders.scores import best_slates
from rlrecsys.recommenders.taste import BATCH, TRACKED_ITEMS, Taste, updates_for

if TYPE_CHECKING:
    from rlrecsys.data.dataset import Dataset

MEMORY, WIDTH = 50, 32
VALUES_EACH, MOST_VALUES = 24, 128
CALLERS, VALIDATION_CALLERS, VISITORS = 256, 2000, 4000
"""Simulated for one update, for validation, and for the report."""
VALIDATIONS, IMITATIONS = 4, 300


class DialogueConfig(Manners):
    personalisation: Literal["state", "segment", "none"] = "state"
    segments: PositiveInt = Field(
        4, le=64, description="groups of like context, each with a policy of its own"
    )
    items: PositiveInt = Field(5000, le=100_000, description="a dialogue offers this many of the commonest")
    dialogues: NonNegativeInt = Field(30_000, description="to learn from by REINFORCE, over all segments")
    gamma: float = Field(0.99, ge=0, le=1)
    lr: PositiveFloat = 5e-3
    epochs: PositiveFloat = Field(3, description="of the opening belief, over the clicks")


class DialoguePolicy(FittedPolicy[DialogueConfig]):
    """Outside a dialogue, it ranks by the opening belief, given the history."""

    name = "dialogue"
    config_class = DialogueConfig
    memory = MEMORY
    has: Tensor  # [N, V] bool: which of the values in `facts` each item on offer has
    centres: Tensor  # [G, F]: of the segments, if there are several

    def __init__(self, spec: PolicySpec) -> None:
        super().__init__(spec)
        facts = spec.facts
        self.register_buffer("has", torch.zeros(0, dtype=torch.bool))
        self.register_buffer("centres", torch.zeros(0))
        self.taste = Taste(facts["known"], WIDTH, facts["context_size"])
        self.hierarchy = Hierarchy(facts["questions"], facts["context_size"], facts["segments"])

    @classmethod
    def fit(
        cls, dataset: "Dataset", upto: Part, config: DialogueConfig, seed: int, progress: Progress
    ) -> Self:
        clicks, generator = Clicks.among(dataset, dataset.parts <= upto), generator_for(seed, "dialogue")
        values, has = _attribute_values(dataset, config.items)
        centres = _segments(clicks, config, seed)
        in_state = dataset.sequences.context.shape[1] * (config.personalisation == "state")
        with seeded(seed, "dialogue weights"):
            policy = cls.blank(
                len(dataset.item_features),
                config,
                known=len(dataset.item_features),
                values=values,
                questions=len(Questions(values, has[:1], config.error)),
                segments=max(1, len(centres)),
                context_size=len(centres) or in_state,
            )
        policy.has, policy.centres = has, centres
        progress("dialogues", 0, "")
        policy._fit_taste(clicks, seed)
        held_out = Clicks.among(dataset, dataset.parts == Part.VALIDATION)
        policy._fit_hierarchy(
            clicks, policy.callers(held_out or clicks, VALIDATION_CALLERS, generator), generator, progress
        )
        progress("dialogues", 1, "")
        return policy

    def refit(self, dataset: "Dataset", everything: Part, seed: int, progress: Progress) -> Self:
        """The hierarchy reads only summaries of the belief, so it carries over."""
        policy = copy.deepcopy(self)
        policy._fit_taste(Clicks.among(dataset, dataset.parts <= everything), seed)
        return policy

    def contest(self, dataset: "Dataset") -> Contest:
        """On the test part."""
        generator = generator_for(0, "dialogues")
        validation = self.callers(
            Clicks.among(dataset, dataset.parts == Part.VALIDATION), VALIDATION_CALLERS, generator
        )
        visitors = self.callers(Clicks.among(dataset, dataset.parts == Part.TEST), VISITORS, generator)
        own: dict[str, Speaker] = {self.name: self.hierarchy.speak}
        return against_rules(own, self.simulator, validation, visitors)

    @cached_property
    def simulator(self) -> Simulator:
        return Simulator(Questions(self.spec.facts["values"], self.has, self.config.error), self.config)

    def personal(self, context: Tensor) -> Tensor:
        """As much of `context` as the policy may know: all of it, its segment, or nothing."""
        if len(self.centres):
            return one_hot(torch.cdist(context, self.centres).argmin(1), len(self.centres)).float()
        return context[:, : self.spec.facts["context_size"]]

    @torch.no_grad()
    def opening(self, context: Tensor, past: Tensor) -> tuple[Tensor, Tensor]:
        """The belief before the first word as logits, and what the policy knows of the context."""
        personal = self.personal(context)
        return self.taste.scores(self.taste.user(past, personal), len(self.has)), personal

    def callers(self, clicks: Clicks, count: int, generator: torch.Generator) -> Callers:
        """New visitors, each with the context of a logged click and wanting its item."""
        drawn = clicks.drawn(count, generator)
        luck = torch.rand((count, self.config.turns + 1, 4), generator=generator)
        log, nothing = clicks.dataset.sequences, torch.full((count, 1), NO_ITEM)
        return Callers(
            drawn.items, log.step_users[drawn.steps], *self.opening(log.context[drawn.steps], nothing), luck
        )

    @torch.no_grad()
    def act(self, observation: Observation, k: int, generator: torch.Generator | None = None) -> Slates:
        user = self.taste.user(self.past(observation), self.personal(observation.context))
        scores = self.taste.scores(user, self.spec.facts["known"])
        return best_slates(scores, observation.mask, k)

    def past(self, observation: Observation) -> Tensor:
        assert observation.history is not None
        return latest_items(observation.history.last(MEMORY), MEMORY, self.spec.facts["known"])

    def _fit_taste(self, clicks: Clicks, seed: int) -> None:
        generator, strangers = generator_for(seed, "opening belief"), torch.arange(BATCH)[:, None] % 2 == 0

        def loss() -> Tensor:
            batch = clicks.drawn(BATCH, generator)
            seen = batch.observation(MEMORY, TRACKED_ITEMS)
            user = self.taste.user(self.past(seen).where(~strangers, NO_ITEM), self.personal(seen.context))
            return self.taste.loss(user, batch.items, self.spec.facts["known"], ~(seen.mask | strangers))

        self.train().taste.start_from(clicks.counts)
        with seeded(seed, "opening belief"):
            descend(self.taste.parameters(), loss, updates_for(len(clicks), self.config.epochs), 1e-2, 0.1)
        self.eval()

    def _fit_hierarchy(
        self, clicks: Clicks, validation: Callers, generator: torch.Generator, progress: Progress
    ) -> None:
        config, simulator, hierarchy = self.config, self.simulator, self.hierarchy
        teacher = Rule.tuned("information", simulator, validation)
        lessons, returns = with_returns(
            list(simulator.play(teacher, self.callers(clicks, 8 * CALLERS, generator), generator)),
            config.gamma,
        )

        def imitation() -> Tensor:
            rows = torch.randint(len(lessons), (BATCH,), generator=generator)
            return hierarchy.loss(lessons[rows], returns[rows], imitate=True).mean()

        def reinforcement() -> Tensor:
            turns = simulator.play(hierarchy.explore, self.callers(clicks, CALLERS, generator), generator)
            return hierarchy.loss(*with_returns(list(turns), config.gamma)).mean()

        descend(hierarchy.parameters(), imitation, IMITATIONS, lr=3e-2)
        checkpoints = [copy.deepcopy(hierarchy)]
        updates = config.dialogues // (VALIDATIONS * CALLERS) if len(simulator.questions) else 0
        for number in range(VALIDATIONS if updates else 0):
            progress("dialogues", number / VALIDATIONS, "")
            descend(hierarchy.parameters(), reinforcement, updates, config.lr)
            checkpoints.append(copy.deepcopy(hierarchy))
        self.hierarchy = max(
            checkpoints, key=lambda one: float(simulator.outcomes(one.speak, validation)["reward"].mean())
        )


def _attribute_values(dataset: "Dataset", items: int) -> tuple[list[tuple[str, list[str]]], Tensor]:
    """The commonest values of each attribute, and which of the first `items` have each."""
    from rlrecsys.data.features.attributes import attributes, commonest_values

    items = min(items, len(dataset.item_features))
    table = commonest_values(attributes(dataset), items, VALUES_EACH, MOST_VALUES)
    if table.is_empty() and dataset.encoder.catalogue is not None:
        raise InputError(
            "--items has no column to ask about. Add one of categories or numbers that items share."
        )
    has = torch.zeros((items, len(table)), dtype=torch.bool)
    holders = table.with_row_index("number").explode("item")
    has[holders["item"].to_torch(), torch.tensor(holders["number"].to_list(), dtype=torch.long)] = True
    return table.group_by("attribute", maintain_order=True).agg("value").rows(), has


def _segments(clicks: Clicks, config: DialogueConfig, seed: int) -> Tensor:
    """The centres of k-means on contexts [G, F]. One segment is as good as none."""
    if config.personalisation != "segment":
        return torch.zeros(0)
    from sklearn.cluster import KMeans

    contexts = clicks.dataset.sequences.context[clicks.at_most(20_000, generator_for(seed, "segments")).steps]
    if not contexts.shape[1]:
        raise InputError("segments are groups of like context, and there is none. Give --users or --context.")
    if (count := min(config.segments, len(contexts.unique(dim=0)))) == 1:
        return torch.zeros(0)
    means = KMeans(count, n_init=4, random_state=derive_seed(seed, "segments")).fit(contexts.numpy())
    return torch.from_numpy(means.cluster_centers_)
