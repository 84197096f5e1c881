"""Simulated dialogues about MovieLens 100K's genres and years: python benchmarks/dialogue.py ml-100k

The folder holds RecBole's ml-100k.inter, .item and .user. The split is in time, and every form of
personalisation gets the same number of dialogues.
"""

import argparse
import time

from rlrecsys.core.progress import silent
from rlrecsys.data.dataset import Part, load_dataset
from rlrecsys.data.options import DataOptions
from rlrecsys.evaluation.contests import contests
from rlrecsys.recommenders.dialogue.policy import DialogueConfig, DialoguePolicy

FORMS = [{}, {"personalisation": "segment"}, {"personalisation": "none"}, {"error": 0.3}]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    stem = f"{arguments.folder}/ml-100k"
    dataset = load_dataset(
        f"{stem}.inter", DataOptions(negative_below=0, items=f"{stem}.item", users=f"{stem}.user")
    )
    for settings in FORMS:
        began = time.process_time()
        policy = DialoguePolicy.fit(dataset, Part.TRAIN, DialogueConfig(**settings), arguments.seed, silent)
        print(f"\n{settings or 'Defaults'}: fitted in {time.process_time() - began:.0f} CPU seconds.\n")
        table = contests(policy, dataset)["dialogues"]
        print("| Speaker | Success | Turns | Reward | Over maximum entropy |\n|---|---|---|---|---|")
        for name, row in table.rows.items():
            gain = f"{table.gains[name]:+.2f}" if name in table.gains else ""
            print(
                f"| {name} | {row['success']:.3f} | {row['turns']:.1f} | {row['reward']:.1f} | {gain} |",
                flush=True,
            )
