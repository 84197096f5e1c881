"""Bringing an earlier bundle format to the present one, in memory."""

import re
from typing import Any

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


def migrated_spec(spec: dict[str, Any], written_in: int) -> dict[str, Any]:
    """A bundle keeps its lists, which an index might change."""
    return spec | {"indexed": False} if written_in < 2 else spec


def migrated_config(record: dict[str, Any]) -> dict[str, Any]:
    """A record of format 1, which has no horizon, wrote out PPO's settings for the default slate agent."""
    by_default = record.get("log") and record.get("task") == "slate" and not record.get("algo")
    return record | {"agent": {}} if by_default and "horizon_days" not in record else record
