"""Open Bandit Pipeline's side of `off_policy_peer.py`, which runs it in that library's own environment."""

import json
import sys
import time

import numpy as np
from obp import ope

SINGLE = {
    "IPS": ope.InverseProbabilityWeighting,
    "SNIPS": ope.SelfNormalizedInverseProbabilityWeighting,
    "direct method": ope.DirectMethod,
    "DR": ope.DoublyRobust,
    "self-normalised DR": ope.SelfNormalizedDoublyRobust,
}
SLATE = {
    "slate IPS": ope.SlateStandardIPS,
    "self-normalised slate IPS": ope.SelfNormalizedSlateStandardIPS,
    "IIPS": ope.SlateIndependentIPS,
    "self-normalised IIPS": ope.SelfNormalizedSlateIndependentIPS,
    "RIPS": ope.SlateRewardInteractionIPS,
    "self-normalised RIPS": ope.SelfNormalizedSlateRewardInteractionIPS,
}


def single(case):
    names = {"action": "items", "position": "positions", "reward": "rewards", "pscore": "propensities"}
    names |= {"action_dist": "policy", "estimated_rewards_by_reg_model": "model"}
    return {theirs: case[ours] for theirs, ours in names.items()}


def slate_values(case):
    """Every three rows as one slate, whose slots were drawn independently."""
    count, items = len(case["items"]) // 3, case["policy"].shape[1]
    rows = np.arange(3 * count)
    policy, model = (case[name][rows, :, case["positions"][rows]] for name in ("policy", "model"))
    inputs = {"slate_id": rows // 3, "position": rows % 3, "reward": case["rewards"][rows]}
    chances = {"": case["propensities"][rows], "evaluation_policy_": policy[rows, case["items"][rows]]}
    for side, chance in chances.items():
        inputs[f"{side}pscore_item_position"] = chance
        inputs[f"{side}pscore_cascade"] = chance.reshape(-1, 3).cumprod(1).ravel()
        inputs[f"{side}pscore"] = chance.reshape(-1, 3).prod(1).repeat(3)
    values = {name: kind(len_list=3).estimate_policy_value(**inputs) for name, kind in SLATE.items()}
    expected = (policy * model).sum(1).reshape(-1, 3)
    below = expected.sum(1, keepdims=True) - expected.cumsum(1)
    values["cascade-DR"] = ope.SlateCascadeDoublyRobust(3, items).estimate_policy_value(
        action=case["items"][rows],
        q_hat=(model + below.reshape(-1, 1)).ravel(),
        evaluation_policy_action_dist=policy.ravel(),
        **inputs,
    )
    return values


def values(case):
    return {
        name: kind().estimate_policy_value(**single(case)) for name, kind in SINGLE.items()
    } | slate_values(case)


def intervals(case):
    inputs, start = single(case) | {"n_bootstrap_samples": int(case["resamples"])}, time.process_time()
    found = {name: kind().estimate_interval(**inputs, random_state=0) for name, kind in SINGLE.items()}
    return {"seconds": time.process_time() - start} | {
        name: list(ends.values())[1:] for name, ends in found.items()
    }


if __name__ == "__main__":
    job = {"values": values, "intervals": intervals}[sys.argv[1]]
    print(json.dumps([job(dict(np.load(path))) for path in sys.argv[2:]]))
