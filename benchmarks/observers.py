"""What a world's rules earn when they know every item and all the dynamics, but not the user's taste.

python benchmarks/observers.py envs/shop-large.yaml envs/feed.yaml

The taste is inferred from clicks by Bayes' rule, over a sample of the world's own users. No policy that is
learned from a log knows as much. These are strong rules and not optima, so they bound nothing exactly.
"""

import argparse
from functools import partial

import torch

from rlrecsys.core.seeding import generator_for
from rlrecsys.envs.registry import make_world
from rlrecsys.envs.synthetic.feed import Feed
from rlrecsys.envs.synthetic.shop import Shop
from rlrecsys.evaluation.intervals import estimate

TASTES = 1024


class ShopObserver:
    settings = (1, 1.5, 2, 3)  # the weight of quality

    def __init__(self, world, sample):
        self.world, self.appeals = world, sample.tastes[:, world.topic]

    def shared(self, state):
        """The part of each item's score that follows from what was shown and clicked."""
        return self.world.pull - self.world.config.boredom * state.boredom[:, self.world.topic]

    def item_values(self, weight):
        return (weight * self.world.quality).exp() * self.world.price

    def chances(self, scores):
        odds = (scores - self.world.config.position_bias * torch.arange(scores.shape[1])[:, None]).exp()
        return odds / (1 + odds.sum(1, keepdim=True))


class FeedObserver:
    settings = (0.2, 0.3, 0.4, 0.5)  # the strongest hook allowed

    def __init__(self, world, sample):
        self.world, self.appeals = world, sample.taste @ world.directions.T

    def shared(self, state):
        return 2.5 * self.world.hooks - 3.5 - state.wear @ self.world.directions.T

    def item_values(self, limit):
        return (self.world.hooks <= limit).float()

    def chances(self, scores):
        reached = 0.8 ** torch.arange(scores.shape[1])[:, None]
        return scores.exp() * (-scores).sigmoid().cumprod(1) * reached


def slates(observer, beliefs, shared, setting):
    """Each slot takes the best item for a user who passed over the earlier ones."""
    odds, beliefs, chosen = observer.appeals.exp(), beliefs.softmax(1), []
    worth = shared.exp() * observer.item_values(setting)
    for _ in range(observer.world.slate_size):
        chosen.append(choice := (beliefs @ odds * worth).argmax(1, keepdim=True))
        beliefs = beliefs / (1 + odds.T[choice[:, 0]] * shared.gather(1, choice).exp())
        worth = worth.scatter(1, choice, 0)
    return torch.cat(chosen, 1)


def rewards(observer, users, seed, setting):
    world, generator = observer.world, generator_for(seed, "world")
    state, beliefs = world.start(users, generator), torch.zeros(users, TASTES)
    totals, present = torch.zeros(users), torch.arange(users)
    for _ in range(world.horizon):
        shared = observer.shared(state)
        items = slates(observer, beliefs, shared, setting)
        state, response = world.step(state, items, generator)
        chances = observer.chances(observer.appeals.T[items] + shared.gather(1, items)[..., None])
        clicked = (chances * response.clicks[..., None]).sum(1)
        beliefs += clicked.where(response.clicks.any(1, keepdim=True), 1 - chances.sum(1)).log()
        totals[present] += response.reward
        state, beliefs, present = (each[~response.left] for each in (state, beliefs, present))
    return totals


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("envs", nargs="+")
    for env in parser.parse_args().envs:
        world = make_world(env)
        kind = {Shop: ShopObserver, Feed: FeedObserver}[type(world)]
        observer = kind(world, world.start(TASTES, generator_for(0, "tastes")))
        validate = partial(rewards, observer, 1000, 1)
        best = max(observer.settings, key=lambda setting: validate(setting).mean())
        print(f"{env}: {estimate(rewards(observer, 3000, 2, best)):.1f} a visit, at {best}")
