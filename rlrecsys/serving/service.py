"""One replica's work on a batch. It knows nothing of HTTP or Ray."""

import asyncio
from collections.abc import Collection, Hashable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import polars as pl
from cachetools import TTLCache
from pydantic_core import to_json

from rlrecsys.core.errors import InputError
from rlrecsys.inference.dialogue import conversational, next_turn
from rlrecsys.serving.answers import PENDING, Reply, answer, decision_points
from rlrecsys.serving.feedback import receive
from rlrecsys.serving.http.messages import DialogueRequest, Feedback, FieldError, RecommendRequest, as_text
from rlrecsys.serving.http.metrics import Metrics
from rlrecsys.serving.models import Loader, Models
from rlrecsys.serving.options import ServeOptions
from rlrecsys.serving.queries import Query, blamed
from rlrecsys.serving.store.clock import now
from rlrecsys.serving.store.feedback_store import Activity, Store
from rlrecsys.serving.store.site_store import Site, digest
from rlrecsys.serving.store.upkeep import Upkeep

CACHED_SLOTS = 200_000


class Service:
    """The store is called in threads, so that a wait for it holds up nothing else."""

    def __init__(self, options: ServeOptions) -> None:
        self.options, self.metrics = options, Metrics()
        self.store = Store(options.run, options.store, "create")
        self.upkeep = Upkeep(self.store, options.retention_days)
        self.loader = Loader(options, self.store)
        self._cache: TTLCache[Hashable, Reply] = TTLCache(
            CACHED_SLOTS, options.cache_seconds, getsizeof=lambda reply: 1 + len(reply["items"])
        )
        self._explainer = ThreadPoolExecutor(1, "rlrecsys-explainer")
        self._take(self.store.site())

    @property
    def models(self) -> Models:
        return self.loader.models

    async def follow(self) -> Future[None]:
        """Catch up with the store. Blocks and erasures hold at once, and models once the result is done."""
        await self._catch_up(())
        return self._loading

    def query(self, request: RecommendRequest) -> Query:
        return Query.of(request, self.models, self.site.erased)

    async def recommend(self, queries: Sequence[Query]) -> list[Reply]:
        """Each list is in the store before it is returned, so any replica can take its feedback."""
        before = self.site
        activity = await self._catch_up({query.user for query in queries if query.request.history is None})
        if self.site is not before and self.site.erased != before.erased:
            queries = [self.query(query.request) for query in queries]
        site = self.site
        keys = self._cache_keys(queries, activity)
        found = {key: reply for key in keys if (reply := self._cache.get(key))}
        wanted = {key: query for key, query in zip(keys, queries, strict=True) if key not in found}
        made = dict(zip(wanted, answer(list(wanted.values()), activity, self._blocked), strict=True))
        if made:
            moment = now()
            records = [_record(wanted[key], reply, moment) for key, reply in made.items()]
            await asyncio.to_thread(self.store.add_lists, records)
        if self.site is site:  # or an item may have been blocked meanwhile
            self._cache.update({key: reply for key, reply in made.items() if not isinstance(key, int)})
        sources = [(reply["model"], "fallback" if reply["fallback"] else "policy") for reply in made.values()]
        self.metrics.batch(sources + [(reply["model"], "cache") for reply in found.values()])
        return [found.get(key) or made[key] for key in keys]

    async def explained(self, reply: Reply) -> Reply:
        """With its reasons, if it asked. They are slow, so they wait for each other and hold up no batch."""
        if work := reply.pop(PENDING, None):
            reasons = await asyncio.wrap_future(self._explainer.submit(work))
            reply["items"] = [
                slot | why for slot, why in zip(reply["items"], reasons.to_dicts(), strict=True)
            ]
        return reply

    async def dialogue(self, request: DialogueRequest) -> Reply:
        """The next turn. Nothing is stored."""
        activity = await self._catch_up(() if request.user is None else [str(request.user)])
        query = self.query(request.for_a_list())
        try:
            policy = conversational(query.model.recommender.policy)
        except InputError as error:
            raise FieldError(str(error), status=409) from None
        visitor = decision_points([query], activity, self._blocked).observation(policy.memory)
        with blamed("turns"):
            return next_turn(policy, query.model.recommender.encoder, visitor, request)

    async def feedback(self, reports: Sequence[Feedback]) -> list[bool | FieldError]:
        objective = self.models.current.trained.encoder.conventions.objective
        outcomes = await asyncio.to_thread(receive, self.store, objective, reports)
        names: dict[object, str] = {False: "stored", True: "duplicate"}
        self.metrics.feedback([names.get(outcome, "refused") for outcome in outcomes])
        return outcomes

    async def _catch_up(self, users: Collection[str]) -> Activity | None:
        """Follow the site's settings, and fetch the feedback of `users`."""

        def read() -> tuple[Site, Activity | None]:
            site = self.site if self.store.revision() == self.site.revision else self.store.site()
            return site, self.store.answered_by(users) if users else None

        site, activity = await asyncio.to_thread(read)
        if site.revision > self.site.revision:
            self._take(site)
        elif self.loader.stale:
            self._loading = self.loader.follow(self.site)
        self.upkeep.expire_when_due()
        return activity

    def _take(self, site: Site) -> None:
        self.site = site
        self._blocked = frozenset(self.site.blocked)
        self._cache.clear()
        self._loading = self.loader.follow(self.site)

    def _cache_keys(self, queries: Sequence[Query], activity: Activity | None) -> Sequence[Hashable]:
        """A query that is not to be cached is known by its place."""
        if self.options.cache is None:
            return range(len(queries))
        states = {}
        if activity is not None and self.options.cache == "state":
            states = dict(activity.feedback.group_by("user").agg(pl.col("digest").hash().sum()).iter_rows())
        return [
            place
            if query.request.user is None or query.request.explain
            else digest(
                query.model.recommender.model, len(query.model.added), states.get(query.user), query.request
            )
            for place, query in enumerate(queries)
        ]


def _record(query: Query, reply: Reply, moment: int) -> dict[str, Any]:
    context = (
        query.moment and to_json({name: as_text(value) for name, value in query.moment.items()}).decode()
    )
    return {
        "impression": reply["impression"],
        "user": query.user,
        "time": moment,
        "session": as_text(query.request.session),
        "page": as_text(query.request.page),
        "model": reply["model"],
        "items": to_json([str(slot["item"]) for slot in reply["items"]]).decode(),
        "propensities": to_json([slot["propensity"] for slot in reply["items"]]).decode(),
        "context": context,
        "unconfounded": query.request.history is None and query.request.candidates is None,
    }
