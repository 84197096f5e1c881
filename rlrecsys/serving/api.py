"""The HTTP routes. They know nothing of Ray."""

from collections.abc import Awaitable, Callable
from typing import Any

from fastapi import FastAPI, Request, Response
from pydantic import ValidationError
from pydantic_core import to_json

from rlrecsys.bundle.recommender import Recommender
from rlrecsys.serving.messages import MAX_BODY_BYTES, Health, RecommendReply, RecommendRequest, Refusal
from rlrecsys.serving.queries import FieldError, Query

MAX_PROBLEMS = 10


def build_api(recommender: Recommender, answer: Callable[[Query], Awaitable[dict[str, Any]]]) -> FastAPI:
    """`answer` puts a query in a batch and waits for its reply."""
    api = FastAPI(title="rlrecsys", version=recommender.model, max_body_size=MAX_BODY_BYTES, redoc_url=None)
    body = {
        "required": True,
        "content": {"application/json": {"schema": RecommendRequest.model_json_schema()}},
    }

    @api.post(
        "/recommend",
        response_model=RecommendReply,
        responses={413: {"description": f"A body over {MAX_BODY_BYTES} bytes"}, 422: {"model": Refusal}},
        openapi_extra={"requestBody": body},
    )
    async def recommend(request: Request) -> Response:
        """A list for one visitor."""
        # Parsed here in one step, which is faster than FastAPI's two and needs no Content-Type.
        try:
            query = Query.of(RecommendRequest.model_validate_json(await request.body()), recommender)
        except ValidationError as error:
            problems = error.errors(include_input=False)[:MAX_PROBLEMS]
            return _json({"detail": [_problem(problem["msg"], *problem["loc"]) for problem in problems]}, 422)
        except FieldError as error:
            return _json({"detail": [_problem(str(error), error.field)]}, 422)
        return _json(await answer(query))

    @api.get("/health")
    async def health() -> Health:
        """Answers once the model is loaded."""
        return Health(model=recommender.model)

    return api


def _problem(message: str, *path: str | int) -> dict[str, Any]:
    """Past a field and its index, Pydantic's path goes on with the names of the types that it tried."""
    field = [*path[:1], *(part for part in path[1:2] if isinstance(part, int))]
    return {"loc": ["body", *field], "msg": message.removeprefix("Value error, ")}


def _json(content: Any, status: int = 200) -> Response:
    return Response(to_json(content, inf_nan_mode="null"), status, media_type="application/json")
