"""Sweeps that end in seconds."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
TINY_AGENT = {"steps": 3072, "users": 64, "batch_size": 128, "validations": 6, "patience": 99}


def tiny(**changes):
    search = {"lr": {"low": 1e-4, "high": 1e-2, "log": True}}
    return {
        "env": "bait",
        "algo": "cascade-dqn",
        "agent": TINY_AGENT,
        "search": search,
        "trials": 4,
    } | changes
