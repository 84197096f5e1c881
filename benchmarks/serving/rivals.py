"""The same bundle on plain FastAPI with two workers, which neither batch nor log."""

import argparse
import os
from pathlib import Path

import uvicorn
from fastapi import FastAPI, Request, Response

import rlrecsys


def fastapi_app():
    policy, api = rlrecsys.load(os.environ["RUN"]), FastAPI()

    @api.post("/recommend")
    async def recommend(request: Request):
        slate = policy.recommend(users=[(await request.json())["user"]], k=10)
        return Response(slate.select("item", "score").write_json(), media_type="application/json")

    return api


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=lambda path: str(Path(path).resolve()))
    parser.add_argument("--port", type=int)
    arguments = parser.parse_args()
    os.environ.update(RUN=arguments.run, OMP_NUM_THREADS="1")
    uvicorn.run("rivals:fastapi_app", factory=True, port=arguments.port, workers=2, log_level="error")
