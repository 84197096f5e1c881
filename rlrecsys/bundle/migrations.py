"""Bringing the weights of an earlier bundle format to the present one, in memory."""

import re

from torch import Tensor

RENAMED_IN_FORMAT_2 = {
    r"^model\.kinds\.": "model.classes.",
    r"^model\.outlook$": "model.effect_maps",
    r"^model\.foresight$": "model.long_term_weight",
    r"^retriever\.merits$": "retriever.retrieval_scores",
}


def migrated_weights(weights: dict[str, Tensor], written_in: int) -> dict[str, Tensor]:
    if written_in < 2:
        for old, new in RENAMED_IN_FORMAT_2.items():
            weights = {re.sub(old, new, name): tensor for name, tensor in weights.items()}
    return weights
