"""Retrieval: the view that an agent gets of a user model, in training and in serving alike."""

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, linear, logsigmoid

from rlrecsys.core.observation import NO_ITEM, Observation
from rlrecsys.core.policy import top_slates, varied_top
from rlrecsys.models.user.model import Belief, UserModel

STEEPNESS = 2.0


class Retriever(nn.Module):
    """A short list holds the `k` likeliest clicks, then a varied choice of likely items that keep the user.

    By clicks alone it could hold nothing but bait. The tables here follow from the model's weights.
    """

    item_features: Tensor
    groups: Tensor
    retention_effects: Tensor
    long_term_values: Tensor
    retrieval_scores: Tensor

    @torch.no_grad()
    def __init__(self, model: UserModel, size: int, k: int) -> None:
        super().__init__()
        self.size, self.k = size, k
        shares = model.tracker.satiation.groups(model.vectors)
        values, retention_effects = linear(
            model.vectors, model.effect_maps[:, :-1], model.effect_maps[:, -1]
        ).T
        # Concave, so that ending the visit weighs heavily, and among good items the reward decides.
        long_term_values = model.long_term_weight * logsigmoid(STEEPNESS * retention_effects)
        self.register_buffer("item_features", torch.cat([4 * model.vectors, shares], 1), persistent=False)
        self.register_buffer("groups", shares.argmax(1), persistent=False)
        self.register_buffer("retention_effects", retention_effects.contiguous(), persistent=False)
        self.register_buffer("long_term_values", long_term_values, persistent=False)
        self.register_buffer(
            "retrieval_scores", long_term_values + values.clamp(min=0.05).log(), persistent=False
        )

    def forward(
        self, model: UserModel, belief: Belief, observation: Observation, scores: Tensor | None = None
    ) -> Observation:
        """`scores` [B, N] are the model's for the catalogue, if the caller has them already."""
        state, mask = belief.state, observation.mask
        if scores is None:
            scores = model.catalogue_scores(belief, observation.context, mask)
        likeliest = top_slates(scores, mask, self.k)
        worth = scores.clamp(max=2).add_(self.retrieval_scores[: mask.shape[1]])
        found = varied_top(worth, mask, self.groups, self.size, first=likeliest.choices)
        items = found.clamp(min=0)

        scores, groups = scores.gather(1, items), self.groups[items]
        chances, values = scores.sigmoid(), model.click_values(state, observation.context, items)
        likeness = (state.clicked @ embedding(items, model.vectors).mT).unbind(
            1
        )  # to recent and older clicks
        clicks = belief.carry.group_clicks
        lately = [clicks[:, -1], clicks[:, -2], clicks[:, -4:-2].sum(1)]  # by group, in the last steps
        behind_best = (logsigmoid(scores) - logsigmoid(scores[:, :1])).clamp(min=-8)
        own = [
            behind_best,
            chances,
            values,
            self.retention_effects[items],
            *likeness,
            *(each.gather(1, groups) for each in lately),
        ]
        certainty = belief.classes.amax(1, keepdim=True).exp()
        crowded = clicks[:, -4:].sum(1).topk(3).values / 2
        summary = [state.summary, state.clicked[:, 0], state.opens_visit[:, None], certainty, crowded]
        return Observation(
            mask=found != NO_ITEM,
            context=torch.cat([*summary, observation.context], 1),
            candidates=items,
            candidate_features=torch.stack(own, 2),
            candidate_groups=groups,
            click_chances=chances,
            click_values=values,
            long_term_values=self.long_term_values[items],
        )
