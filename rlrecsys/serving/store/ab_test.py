"""How the two sides of a split have done, by the store's lists and feedback."""

import numpy as np

from rlrecsys.data.encoder import LogEncoder
from rlrecsys.data.schema.vocabulary import factorize, numbered
from rlrecsys.evaluation.ab_test import Period, compare_arms
from rlrecsys.evaluation.off_policy.answers import Gate, Unit
from rlrecsys.serving.store.clock import now
from rlrecsys.serving.store.deployment import DeploymentState
from rlrecsys.serving.store.feedback_store import Activity, Store
from rlrecsys.serving.store.rows import in_seconds, log_rows

IN_SERVICE = "the model in service"
LATEST_LISTS = 200_000
"""As many as a replica reads while it serves."""


def judge(
    activity: Activity, encoder: LogEncoder, deployment: DeploymentState, by: Unit, period: Period
) -> Gate:
    """`activity` is all from the time of the split."""
    rows = in_seconds(log_rows(activity, encoder.first_position))
    if any(entry.model not in rows["model"] for entry in deployment.serving):  # one that failed to load, say
        return Gate.undecided("one side of the A/B test served no list", IN_SERVICE, by)
    (numbers, users), (items, _) = numbered(rows["user"]), factorize(rows["item"])
    challenged = np.array([deployment.entry_for(user) is deployment.challenger for user in users])
    return compare_arms(encoder.arrange_lists(rows, numbers, items), challenged, IN_SERVICE, by, period)


def standing(
    store: Store, encoder: LogEncoder, deployment: DeploymentState, days: float
) -> tuple[Gate, dict[str, int]]:
    """So far, by visit or by user over `days`, and the lists that each side has served."""
    by: Unit = "user" if days else "visit"
    start = deployment.on_trial_after if deployment.split_after is None else deployment.split_after
    if start is None:  # in a store of format 2
        return Gate.undecided(
            "the store does not say when this split began; start it again", IN_SERVICE, by
        ), {}
    activity = store.between(max(start, store.serial_of_list(LATEST_LISTS)), store.settled())
    lists = {entry.model: int((activity.lists["model"] == entry.model).sum()) for entry in deployment.serving}
    return judge(activity, encoder, deployment, by, Period(days, now() / 1e6)), lists
