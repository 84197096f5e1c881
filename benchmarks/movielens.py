"""MovieLens 100K with each user's last rating held out: python benchmarks/movielens.py ml-100k/u.data

Trains the cascade through the CLI, then checks that the served slates are those of `rlrecsys.load`.
"""

import argparse
import json
import subprocess
import sys
import time
from tempfile import TemporaryDirectory

import rlrecsys
from rlrecsys.workflows.serve import serving


def served(url: str, user: str) -> list[str]:
    body, kind = json.dumps({"user": user, "k": 10}), "Content-Type: application/json"
    reply = subprocess.check_output(
        ["curl", "-sS", "--noproxy", "*", "-H", kind, "-d", body, f"{url}/recommend"]
    )
    return [slot["item"] for slot in json.loads(reply)["items"]]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ratings")
    parser.add_argument("--seeds", nargs="+", default=["0", "1", "2"])
    arguments = parser.parse_args()
    for seed in arguments.seeds:
        with TemporaryDirectory() as folder:
            run, began = f"{folder}/run", time.perf_counter()
            options = ["--algo", "cascade-dqn", "--split", "last", "--seed", seed, "--out", run]
            options += ["--set", "data.negative_below=0"]
            subprocess.run(
                [sys.executable, "-m", "rlrecsys", "train", arguments.ratings, *options], check=True
            )
            print(f"Seed {seed} trained in {time.perf_counter() - began:.0f} s.")
            slates = (
                rlrecsys.load(run)
                .recommend(arguments.ratings)
                .group_by("user")
                .agg("item")
                .sort("user")[:100]
            )
            with serving(run, port=0) as url:
                same = sum(served(url, user) == items for user, items in slates.iter_rows())
            print(f"Served and loaded slates agree for {same} of {len(slates)} users.")
