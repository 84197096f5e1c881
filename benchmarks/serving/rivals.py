"""The same bundle behind a default Serve deployment, or on plain FastAPI. Neither batches or logs."""

import argparse
import os
import time
from pathlib import Path

from fastapi import FastAPI, Request, Response

import rlrecsys


def listed(policy, body):
    slate = policy.recommend(users=[body["user"]], k=10)
    return Response(slate.select("item", "score").write_json(), media_type="application/json")


def fastapi_app():
    policy, api = rlrecsys.load(os.environ["RUN"]), FastAPI()

    @api.post("/recommend")
    async def recommend(request: Request):
        return listed(policy, await request.json())

    return api


def default_serve(run, port):
    from ray import serve

    from rlrecsys.core.local_ray import local_ray

    @serve.deployment
    class Plain:
        def __init__(self):
            self.policy = rlrecsys.load(run)

        async def __call__(self, request):
            return listed(self.policy, await request.json())

    with local_ray():
        serve.start(http_options={"host": "127.0.0.1", "port": port})
        serve.run(Plain.bind())
        while True:
            time.sleep(0.2)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["serve", "fastapi"])
    parser.add_argument("run", type=lambda path: str(Path(path).resolve()))
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--port", type=int)
    arguments = parser.parse_args()
    if arguments.kind == "serve":
        default_serve(arguments.run, arguments.port)
    else:
        import uvicorn

        os.environ.update(RUN=arguments.run, OMP_NUM_THREADS="1")
        uvicorn.run(
            "rivals:fastapi_app",
            factory=True,
            port=arguments.port,
            workers=arguments.workers,
            log_level="error",
        )
