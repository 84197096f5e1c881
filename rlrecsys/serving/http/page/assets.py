"""The pages and their scripts. All come from installed packages, so none needs the internet."""

from collections.abc import Callable
from functools import cache
from importlib.resources import files
from pathlib import PurePath

from fastapi import APIRouter, Response
from fastapi.openapi.docs import get_swagger_ui_html
from plotly.offline import get_plotlyjs

from rlrecsys.serving.http.plumbing import STATIC

TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css"}
POLICY = "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src data:; frame-ancestors 'none'"
"""Plotly writes styles into the page."""


def asset_routes() -> APIRouter:
    router, own = APIRouter(include_in_schema=False), files(__package__) / "static"
    for file in (file for file in own.iterdir() if file.name.endswith(tuple(TYPES))):
        _serve(router, "/" if file.name == "index.html" else STATIC + file.name, file.read_bytes, "no-cache")
    swagger = files("fastapi_swagger.resources")
    libraries = {name: (swagger / name).read_bytes for name in ("swagger-ui-bundle.js", "swagger-ui.css")}
    for name, read in {**libraries, "plotly.js": get_plotlyjs}.items():
        _serve(router, STATIC + name, read, "max-age=86400")

    @router.get("/docs")
    async def docs() -> Response:
        return get_swagger_ui_html(  # relative addresses hold under any prefix
            openapi_url="openapi.json",
            title="rlrecsys API",
            swagger_js_url=f".{STATIC}swagger-ui-bundle.js",
            swagger_css_url=f".{STATIC}swagger-ui.css",
            swagger_favicon_url="data:,",
        )

    return router


def _serve(router: APIRouter, path: str, read: Callable[[], bytes | str], caching: str) -> None:
    content, kind = cache(read), TYPES[PurePath(path).suffix or ".html"]
    headers = {
        "Content-Security-Policy": POLICY,
        "X-Content-Type-Options": "nosniff",
        "Cache-Control": caching,
    }

    @router.get(path)
    def file() -> Response:
        return Response(content(), headers=headers, media_type=kind)
