"""Results with every field filled in, made without training."""

import torch

from rlrecsys.evaluation.gain import gain_in
from rlrecsys.evaluation.intervals import Estimate
from rlrecsys.evaluation.off_policy.answers import Gate, OffPolicy, verdict_on
from rlrecsys.evaluation.results import Calibration, Comparison, Gain, Results

MARKUP = "</script><img src=x onerror=document.title=1>'\""


def around(mean, margin):
    return Estimate(mean=mean, low=mean - margin, high=mean + margin)


def table(source, metrics, baseline, means):
    noise = torch.Generator().manual_seed(0)
    scores = {
        name: {metric: mean * (1 + torch.randn(2000, generator=noise) / 2) for metric in metrics}
        for name, mean in means.items()
    }
    return Comparison.of(f"By {metrics[0]}", source, "2,000 users.", scores, baseline)


def ranking(**means):
    means = {"click-greedy": 0.2, "popular": 0.1, "random": 0.02} | means
    return table("held-out", ["NDCG@10", "HR@10", "MRR@10", "recall@10"], "click-greedy", means)


def gate(gain, margin=0.1):
    gain, share = around(gain, margin), around(gain / 2, margin / 2)
    return Gate(verdict=verdict_on(gain), reason="Weighed.", against="logging", gain=gain, share=share)


def ranker_results(impressions=0, algo="click-greedy", **means):
    tables, data = {"ranking": ranking(**means)}, {"impressions": impressions}
    verdict = "popular is behind click-greedy."
    return Results(algo=algo, verdict=verdict, comparisons=tables, data=data, gain=gain_in(tables, algo))


def agent_results(**changes):
    rewards = {"ltv": 6, "untrained ltv": 5.6, "click-greedy": 5, "popular": 3}
    metrics = ["reward per user", "clicks per user", "slates per user", "visits per user"]
    losses = {"user model": 0.5, "constant rate": 0.7}
    effects = {"clicked items on coming back": around(0.9, 0.3), "shown items on leaving": around(0.6, 0.8)}
    fields = {
        "algo": "ltv",
        "verdict": "RL wins.",
        "comparisons": {
            "visits": table("simulated", metrics, "click-greedy", rewards),
            "ranking": ranking(ltv=0.15),
            "returns": table("held-out", ["log-loss"], "constant rate", losses),
        },
        "gain": Gain(estimate=0.2, low=0.08, high=0.34, evidence="Simulated."),
        "horizon_days": 14,
        "effects": effects,
        "curve": [(0, 5.5), (1000, 5.8), (2000, 6.1)],
        "curve_baselines": {"click-greedy": 4.9},
        "data": {"impressions": 9000, "unused_columns": [MARKUP]},
        "off_policy": OffPolicy(estimate=0.6, low=0.5, high=0.7, logged=around(0.55, 0.01), impressions=900,
                                users=90, propensities="logged", effective_sample_size=120,
                                estimator="doubly robust"),
        "gate": gate(0.05),
        "calibration": Calibration(
            clicks=[{"predicted": p, "observed": around(p, 0.02)} for p in (0.05, 0.2, 0.4)],
            visit_length=[{"steps": n, "predicted": 0.7**n, "observed": 0.68**n} for n in range(1, 6)],
            returns=[{"days": d, "predicted": d / 10, "observed": around(d / 9, 0.03)} for d in (1, 2, 7)],
        ),
        "trials": [{"trial": MARKUP, "lr": 0.00125}, {"trial": "second", "error": None}],
    }  # fmt: skip
    return Results(**fields | changes)
