"""The models in service on one replica. They load in the background, so a swap holds up no request."""

import logging
import time
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from rlrecsys.agents.shipped import LATEST_CLICKS
from rlrecsys.bundle.storage import load
from rlrecsys.core.errors import InputError
from rlrecsys.core.observation import NO_ITEM
from rlrecsys.core.policy import HistoryPolicy
from rlrecsys.inference.growth import with_items
from rlrecsys.inference.recommender import Recommender
from rlrecsys.serving.http.messages import frame_of
from rlrecsys.serving.live_policy import Exploring
from rlrecsys.serving.options import ServeOptions
from rlrecsys.serving.store.deployment import DeploymentState, Entry
from rlrecsys.serving.store.feedback_store import Store
from rlrecsys.serving.store.location import Watermark
from rlrecsys.serving.store.membership import enrol, watermark_of
from rlrecsys.serving.store.site_store import Site

FEWEST_CLICKS = 1000
REFRESH_SECONDS = 30
"""How often popularity is brought up to date, and a model that failed to load is tried again."""

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Model:
    trained: Recommender
    learned: Watermark  # the part of the store that its record of users has
    added: dict[str, dict[str, Any]]
    recommender: Recommender  # `trained`, with the added items
    policy: HistoryPolicy


@dataclass(frozen=True)
class Models:
    deployment: DeploymentState
    by_name: dict[str, Model]

    @property
    def current(self) -> Model:
        return self.by_name[self.deployment.current.model]

    def for_user(self, user: str) -> Model:
        return self.by_name[self.deployment.entry_for(user).model]


class Loader:
    """`models` is always whole and ready, and follows the store as soon as what it asks for has loaded."""

    def __init__(self, options: ServeOptions, store: Store) -> None:
        self._options, self._store = options, store
        self._thread = ThreadPoolExecutor(1, "rlrecsys-loader")
        self._due = time.monotonic() + REFRESH_SECONDS
        self.failure: str | None = None
        first = load(options.run)
        store.change_deployment(lambda stored: DeploymentState.on_start(stored, first.model, options.explore))
        enrol(store, options.run, first.model)
        # The run that was named serves if a swapped-in one has gone, so that a restart always comes up.
        alone = DeploymentState.on_start(None, first.model, options.explore)
        self.models = Models(alone, {first.model: self._model_of(first, ".")})
        site = store.site()
        self._update(site)
        if self.failure:
            self._update(replace(site, deployment=alone))

    def follow(self, site: Site) -> Future[None]:
        self._due = time.monotonic() + REFRESH_SECONDS
        return self._thread.submit(self._update, site)

    @property
    def stale(self) -> bool:
        return time.monotonic() > self._due

    def load(self, entry: Entry) -> Recommender:
        recommender = load(self._options.run / entry.run)
        if recommender.model != entry.model:
            raise InputError(f"{self._options.run / entry.run}: no longer holds the model {entry.model}.")
        return recommender

    def _update(self, site: Site) -> None:
        try:
            self.models, self.failure = self._loaded(site, self.models.by_name), None
        except Exception as error:  # whatever went wrong, the models in service stay
            self.failure = str(error)
            logger.exception("the models could not be brought up to date")

    def _loaded(self, site: Site, at_hand: dict[str, Model]) -> Models:
        models = {}
        for entry in site.deployment.serving:
            model = at_hand.get(entry.model) or self._model_of(self.load(entry), entry.run)
            if model.added != site.added:
                grown = with_items(model.trained, catalogue_of(site.added))
                model = replace(model, added=site.added, recommender=_warm(grown))
            shipped, options = model.recommender.policy, self._options
            if shipped.spec.cold_start:
                self._follow_popularity(model)
            policy = (
                Exploring(shipped, options.explore, options.explore_among) if options.explore else shipped
            )
            models[entry.model] = replace(model, policy=policy)
        return Models(site.deployment, models)

    def _follow_popularity(self, model: Model) -> None:
        """The store's clicks take over from the run's, once there are enough of them."""
        clicked = model.recommender.encoder.item_numbers(self._store.latest_clicks(LATEST_CLICKS))
        if len(clicked := clicked[clicked != NO_ITEM]) >= FEWEST_CLICKS:
            model.recommender.policy.set_cold_start(clicked)

    def _model_of(self, trained: Recommender, run: str) -> Model:
        learned = watermark_of(self._store, self._options.run / run)
        return Model(trained, learned, {}, _warm(trained), trained.policy)


def catalogue_of(added: dict[str, dict[str, Any]]) -> pl.DataFrame:
    return frame_of([metadata | {"item": item} for item, metadata in added.items()])


def _warm(recommender: Recommender) -> Recommender:
    """Histories are encoded and ids indexed on first use, which no visitor should wait for."""
    recommender.recommend(users=[0], exclude=[0])
    return recommender
