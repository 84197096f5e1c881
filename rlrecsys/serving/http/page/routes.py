"""What the console reads. None of these routes writes to the store."""

import asyncio
from typing import Any

import numpy as np
import polars as pl
from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field

from rlrecsys.core.observation import NO_ITEM
from rlrecsys.data.encoder import LogEncoder
from rlrecsys.data.schema.times import EARLIEST_DATE
from rlrecsys.inference.histories import Histories
from rlrecsys.inference.recommender import Recommender
from rlrecsys.inference.rules import ItemFilter, Rules
from rlrecsys.inference.titles import search, titles
from rlrecsys.serving.http.messages import MAX_K, MAX_NAME, Body, Id, Logged, Recommended, RecommendRequest
from rlrecsys.serving.http.plumbing import json_response, parsed, takes
from rlrecsys.serving.queries import resolved
from rlrecsys.serving.service import Service
from rlrecsys.serving.store.site_store import digest
from rlrecsys.serving.store.trends import Period, trends

VISITORS, HISTORY, MAX_CELL = 20, 50, 300


class Overview(BaseModel):
    model: str
    items: int
    users: int = Field(description="whose histories the run holds")
    columns: list[str] = Field(description="of the catalogue")
    pages: list[str] = Field(description="of a chain")


class Wanted(Body):
    items: list[Id] = Field(max_length=MAX_K)


class Titles(BaseModel):
    titles: list[str] = Field(description="from the catalogue's title or name column, else the id")


class PreviewRequest(RecommendRequest):
    user: Logged
    history: None = None
    clicks: list[Logged] = Field([], max_length=MAX_K, description="as if the user had just clicked these")


class Event(BaseModel):
    item: str
    rejected: bool = Field(description="by a dislike or the like; otherwise it was clicked")
    time: float | None = Field(description="in epoch seconds, where the log has dates")


class Preview(BaseModel):
    items: list[Recommended]
    model: str
    fallback: bool
    history: list[Event] = Field(description="the latest clicks and rejections, newest first")


class Search(Body):
    text: str = Field("", max_length=MAX_NAME, description="words that the id or the text columns must hold")
    filter: ItemFilter | None = None
    k: int = Field(20, ge=1, le=MAX_K)


class Entry(BaseModel):
    item: str
    title: str
    blocked: bool
    cells: dict[str, str] = Field(description="its row of the catalogue")


class Found(BaseModel):
    count: int = Field(description="of all items that match")
    items: list[Entry]


def console_routes(service: Service) -> APIRouter:
    router = APIRouter(tags=["console"])

    async def current() -> Recommender:
        await service.follow()
        return service.models.current.as_of(service.site)

    @router.get("/overview")
    async def overview() -> Overview:
        """The model in service, and what it knows."""
        recommender = await current()
        return Overview(
            model=recommender.model,
            items=len(recommender.encoder.items),
            users=len(recommender.known.users),
            columns=recommender.catalogue.table.columns,
            pages=list(recommender.policy.spec.pages or ()),
        )

    @router.get("/visitors")
    async def visitors() -> list[str]:
        """A few users whom the run knows."""
        users = service.models.current.trained.known.users
        some = users.gather_every(max(1, len(users) // VISITORS)).head(VISITORS).cast(pl.String)
        return [user for user in some if digest(user) not in service.site.erased]

    @router.post("/preview", **takes(PreviewRequest, Preview))
    async def preview(request: Request) -> Response:
        """A user's history, and the list that `/recommend` would give them without exploration."""
        body = await parsed(request, PreviewRequest)
        reply, history = await service.preview(body, list(map(str, body.clicks)))
        fields = {name: reply[name] for name in ("items", "model", "fallback")}
        return json_response(fields | {"history": _events(history)})

    @router.post("/search", name="search", **takes(Search, Found))
    async def search_catalogue(request: Request) -> Found:
        """Items of the catalogue. An exact id or title comes first, and then those that training saw most."""
        body = await parsed(request, Search)
        return await asyncio.to_thread(_found, await current(), body, service.site.blocked)

    @router.post("/titles", name="titles", **takes(Wanted, Titles))
    async def item_titles(request: Request) -> Titles:
        """What to call these items."""
        items = list(map(str, (await parsed(request, Wanted)).items))
        return Titles(titles=_titles((await current()).encoder, items))

    @router.get("/trends")
    async def recent_trends() -> list[Period]:
        """Reward, coverage and popularity of the latest lists, oldest first."""
        return await asyncio.to_thread(trends, service.store, service.models.current.recommender.encoder)

    return router


def _events(history: Histories) -> list[Event]:
    rows = history.sequences.of_users(history.users)
    latest = (rows.clicks | rows.negatives).nonzero()[-HISTORY:, 0].flip(0)
    items = history.encoder.items.gather(rows.items[latest].numpy()).cast(pl.String)
    events = zip(
        items, rows.negatives[latest].tolist(), rows.times[rows.row_steps[latest]].tolist(), strict=True
    )
    return [
        Event(item=item, rejected=rejected, time=time if time >= EARLIEST_DATE else None)
        for item, rejected, time in events
    ]


def _found(recommender: Recommender, wanted: Search, blocked: dict[str, Any]) -> Found:
    encoder, numbers = recommender.encoder, search(recommender.encoder, wanted.text)
    if (allowed := resolved(recommender, Rules(filter=wanted.filter).as_text()).allowed) is not None:
        numbers = numbers[allowed.numpy()[numbers]]
    first = numbers[: wanted.k]
    ids, rows = encoder.items.gather(first).cast(pl.String), recommender.catalogue.table[first].to_dicts()
    entries = [
        Entry(item=item, title=title, blocked=item in blocked, cells=_as_text(row))
        for item, title, row in zip(ids, titles(encoder, first), rows, strict=True)
    ]
    return Found(count=len(numbers), items=entries)


def _as_text(row: dict[str, Any]) -> dict[str, str]:
    return {name: str(cell)[:MAX_CELL] for name, cell in row.items() if name != "item" and cell is not None}


def _titles(encoder: LogEncoder, items: list[str]) -> list[str]:
    numbers = encoder.item_numbers(items).numpy()
    known = np.flatnonzero(numbers != NO_ITEM)
    return pl.Series(items, dtype=pl.String).scatter(known, titles(encoder, numbers[known])).to_list()
