"""Serves the browser pages: the dashboard, and the API explorer (Swagger UI).

They hold no data, and load nothing from other hosts. Their URLs are relative, so that a proxy may
add a path prefix.
"""

import base64
import hashlib
from pathlib import Path

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse
from starlette.staticfiles import StaticFiles

router = APIRouter(include_in_schema=False)

# Blobs are the dashboard's subtitle tracks, and the audio that Swagger UI plays.
_POLICY = (
    "default-src 'self'; media-src 'self' blob:; frame-ancestors 'none'; base-uri 'none'; "
    "form-action 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    # Checked each time, so that an upgrade never mixes the scripts of two releases.
    "Cache-Control": "no-cache",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
_DASHBOARD_FILES = StaticFiles(directory=Path(__file__).parent / "static")
_EXPLORER_FILES = StaticFiles(packages=[("fastapi_swagger", "resources")])

# It sends a list that was left empty as a blank field, which `redact` refuses.
_EXPLORER_SCRIPT = """SwaggerUIBundle({
  url: "openapi.json",
  dom_id: "#explorer",
  deepLinking: true,
  requestInterceptor(request) {
    if (request.body instanceof FormData && request.body.get("redact") === "") {
      request.body.delete("redact");
    }
    return request;
  },
})"""
_EXPLORER_PAGE = f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>stenofarm API</title>
<link rel="icon" href="static/icon.svg">
<link rel="stylesheet" href="docs/swagger-ui.css">
<div id="explorer"></div>
<script src="docs/swagger-ui-bundle.js"></script>
<script>{_EXPLORER_SCRIPT}</script>
"""
_SCRIPT_HASH = base64.b64encode(hashlib.sha256(_EXPLORER_SCRIPT.encode()).digest()).decode()
# Swagger UI's icons are data URLs.
_EXPLORER_POLICY = f"{_POLICY}; script-src 'self' 'sha256-{_SCRIPT_HASH}'; img-src 'self' data:"


@router.api_route("/", methods=["GET", "HEAD"])
async def get_dashboard(request: Request) -> Response:
    return await get_dashboard_file(request, "index.html")


@router.api_route("/static/{name:path}", methods=["GET", "HEAD"])
async def get_dashboard_file(request: Request, name: str) -> Response:
    return await _serve_file(_DASHBOARD_FILES, name, request)


@router.api_route("/docs", methods=["GET", "HEAD"])
async def get_explorer() -> Response:
    headers = _HEADERS | {"Content-Security-Policy": _EXPLORER_POLICY}
    return HTMLResponse(_EXPLORER_PAGE, headers=headers)


@router.api_route("/docs/swagger-ui{suffix}", methods=["GET", "HEAD"])
async def get_explorer_file(request: Request, suffix: str) -> Response:
    return await _serve_file(_EXPLORER_FILES, f"swagger-ui{suffix}", request)


async def _serve_file(files: StaticFiles, name: str, request: Request) -> Response:
    response = await files.get_response(name, request.scope)
    response.headers.update(_HEADERS)
    return response
