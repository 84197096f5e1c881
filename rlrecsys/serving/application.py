"""The Ray Serve application. Its import path for `serve run` and `serve deploy` ends in `:build`."""

from pathlib import Path
from typing import Any

from fastapi import FastAPI
from ray import serve

from rlrecsys.bundle.recommender import load
from rlrecsys.core.settings import Settings
from rlrecsys.serving.api import build_api
from rlrecsys.serving.queries import Query, answer

MAX_BATCH = 128


class Arguments(Settings):
    run: Path


@serve.deployment(
    max_ongoing_requests=2 * MAX_BATCH,  # the next batch gathers while one is answered
    max_queued_requests=8 * MAX_BATCH,
    graceful_shutdown_wait_loop_s=0.1,
    logging_config={"enable_access_log": False},
)
@serve.ingress()
class Recommendations:
    def __init__(self, run: Path) -> None:
        self.recommender = load(run)
        # Vocabularies are indexed on first use, which no visitor should wait for.
        self.recommender.recommend(users=[0])

    def __serve_build_asgi_app__(self) -> FastAPI:
        return build_api(self.recommender, self.answer)

    # Nobody waits for company: a batch is whatever arrived while the last one was answered.
    @serve.batch(max_batch_size=MAX_BATCH, batch_wait_timeout_s=0)
    async def answer(self, queries: list[Query]) -> list[dict[str, Any]]:
        return answer(self.recommender, queries)


def build(arguments: Arguments) -> serve.Application:
    return Recommendations.bind(arguments.run.expanduser().resolve())  # type: ignore[attr-defined]
