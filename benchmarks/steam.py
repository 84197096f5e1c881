"""List-wise DDPG on Steam's hours of play, trained and served: python benchmarks/steam.py steam

The folder holds `game_play.dat` (User_ID, Game_ID, Hours) and `item_info.dat` (Game_ID, Game Name).
"""

import sys
from tempfile import TemporaryDirectory

from movielens import served

import rlrecsys
from rlrecsys.cli.printing import show_comparison
from rlrecsys.workflows.serve import serving

if __name__ == "__main__":
    data = {"columns": {"dwell": "Hours"}, "items": f"{sys.argv[1]}/item_info.dat", "split": "last"}
    settings = {"data": data, "simulator.reward": "list", "agent": {"steps": 20_000, "validations": 2}}
    with TemporaryDirectory() as folder:
        run = f"{folder}/run"
        results = rlrecsys.train(
            f"{sys.argv[1]}/game_play.dat", run, algo="listwise-ddpg", k=6, settings=settings
        )
        print(results.data["objective"], results.verdict, results.curve)
        show_comparison(results.comparisons["ranking"])
        recommender = rlrecsys.load(run)
        users = [user for user in recommender.known.users if int(user) <= 50]  # strangers get a fallback
        slates = recommender.recommend(users=users).group_by("user").agg("item")
        with serving(run, port=0) as url:
            same = sum(served(url, user) == items for user, items in slates.iter_rows())
        print(f"Served and loaded slates agree for {same} of {len(slates)} users.")
