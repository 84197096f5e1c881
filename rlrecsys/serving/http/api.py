"""The routes that a site calls. They know nothing of Ray."""

from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from rlrecsys.inference.dialogue import Turn
from rlrecsys.serving.batching import Batcher
from rlrecsys.serving.http import plumbing
from rlrecsys.serving.http.admin import admin_routes
from rlrecsys.serving.http.messages import (
    MAX_BODY_BYTES,
    BulkFeedback,
    BulkReceipt,
    BulkReply,
    BulkRequest,
    DialogueRequest,
    Feedback,
    FieldError,
    Health,
    Receipt,
    RecommendReply,
    RecommendRequest,
    SimilarReply,
    SimilarRequest,
)
from rlrecsys.serving.http.page.assets import asset_routes
from rlrecsys.serving.http.page.routes import console_routes
from rlrecsys.serving.http.plumbing import json_response, parsed, refusal, takes
from rlrecsys.serving.service import Service


def build_api(service: Service) -> plumbing.Door:
    api = _KeyedApi(
        title="rlrecsys",
        version=version("rlrecsys"),
        max_body_size=MAX_BODY_BYTES,
        docs_url=None,
        redoc_url=None,
        exception_handlers=plumbing.REFUSALS,
    )
    answer, record = Batcher(service.recommend), Batcher(service.feedback)

    @api.post("/recommend", **takes(RecommendRequest, RecommendReply))
    async def recommend(request: Request) -> Response:
        """A list for one visitor."""
        reply = await answer(await service.query(await parsed(request, RecommendRequest)))
        return json_response(await service.explained(reply))

    @api.post("/feedback", **takes(Feedback, Receipt))
    async def feedback(request: Request) -> Response:
        """What a visitor did. It is durable once this answers 200, and safe to send again."""
        return json_response({"duplicate": await record(await parsed(request, Feedback))})

    @api.post("/recommend/bulk", **takes(BulkRequest, BulkReply))
    async def recommend_in_bulk(request: Request) -> Response:
        """A list for each of several visitors, in order."""
        queries = []
        for place, each in enumerate((await parsed(request, BulkRequest)).requests):
            try:
                queries.append(await service.query(each))
            except FieldError as error:
                raise FieldError(str(error), "requests", place, *error.path) from None
        return json_response(
            {"replies": [await service.explained(each) for each in await service.recommend(queries)]}
        )

    @api.post("/feedback/bulk", **takes(BulkFeedback, BulkReceipt))
    async def feedback_in_bulk(request: Request) -> Response:
        """A receipt or a refusal for each of several reports, in order."""
        outcomes = await service.feedback((await parsed(request, BulkFeedback)).feedback)
        receipts = [{"duplicate": each} if isinstance(each, bool) else refusal(each) for each in outcomes]
        return json_response({"receipts": receipts})

    @api.post("/similar", **takes(SimilarRequest, SimilarReply))
    async def similar(request: Request) -> Response:
        """The items that the same users take; for baskets, those that are bought together with it."""
        return json_response(await service.similar(await parsed(request, SimilarRequest)))

    @api.post("/dialogue", **takes(DialogueRequest, Turn))
    async def dialogue(request: Request) -> Response:
        """What a conversational recommender says next, given all the turns so far."""
        return json_response(await service.dialogue(await parsed(request, DialogueRequest)))

    @api.get("/health")
    async def health() -> Health:
        """200 while the model is loaded and the store takes writes."""
        await service.upkeep.check()
        await service.follow()
        return Health(model=service.models.deployment.current.model)

    @api.get("/metrics", response_class=Response)
    async def metrics() -> Response:
        """For Prometheus."""
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    api.include_router(admin_routes(service))
    api.include_router(console_routes(service))
    api.include_router(asset_routes())
    return plumbing.Door(
        api, {"/recommend": recommend, "/feedback": feedback}, service.options, service.metrics
    )


class _KeyedApi(FastAPI):
    def openapi(self) -> dict[str, Any]:
        """The key is checked before routing, so no route declares it. With this `/docs` sends it to all."""
        return super().openapi() | {"security": [{"HTTPBearer": []}]}
