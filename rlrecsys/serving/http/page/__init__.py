"""The page at `/` for trying a recommender, and the routes that it reads."""

import asyncio
from importlib.resources import files

import numpy as np
import polars as pl
from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field

from rlrecsys.core.observation import NO_ITEM
from rlrecsys.data.encoder import LogEncoder
from rlrecsys.inference.titles import titles
from rlrecsys.serving.http.messages import MAX_K, Body, Id
from rlrecsys.serving.http.plumbing import parsed, takes
from rlrecsys.serving.service import Service
from rlrecsys.serving.store.site_store import digest
from rlrecsys.serving.store.trends import Period, trends

FILES = {"/": "index.html", "/page.js": "page.js", "/page.css": "page.css"}
TYPES = {"html": "text/html", "js": "text/javascript", "css": "text/css"}
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
}
VISITORS = 20


class Wanted(Body):
    items: list[Id] = Field(max_length=MAX_K)


class Titles(BaseModel):
    titles: list[str] = Field(description="from the catalogue's title or name column, else the id")


def page_routes(service: Service) -> APIRouter:
    router = APIRouter(tags=["page"])
    for path, name in FILES.items():
        _serve_file(router, path, name)

    @router.get("/visitors")
    async def visitors() -> list[str]:
        """A few users whom the run knows."""
        some = service.models.current.trained.known.users.head(VISITORS).cast(pl.String)
        return [user for user in some if digest(user) not in service.site.erased]

    @router.post("/titles", name="titles", **takes(Wanted, Titles))
    async def item_titles(request: Request) -> Titles:
        """What to call these items."""
        items = list(map(str, (await parsed(request, Wanted)).items))
        await service.follow()
        return Titles(titles=_titles(service.models.current.as_of(service.site).encoder, items))

    @router.get("/trends")
    async def recent_trends() -> list[Period]:
        """Reward, coverage and popularity of the latest lists, oldest first."""
        return await asyncio.to_thread(trends, service.store, service.models.current.recommender.encoder)

    return router


def _serve_file(router: APIRouter, path: str, name: str) -> None:
    content = files(__name__).joinpath(name).read_bytes()

    @router.get(path, include_in_schema=False)
    async def file() -> Response:
        return Response(content, headers=HEADERS, media_type=TYPES[name.rpartition(".")[2]])


def _titles(encoder: LogEncoder, items: list[str]) -> list[str]:
    numbers = encoder.item_numbers(items).numpy()
    known = np.flatnonzero(numbers != NO_ITEM)
    return pl.Series(items, dtype=pl.String).scatter(known, titles(encoder, numbers[known])).to_list()
