"""The routes, and the guard that every request passes first."""

import time
from pathlib import Path

from fastapi import FastAPI, Request, Response
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sparkcf import __version__
from sparkcf.server import schemas
from sparkcf.server.access import TOKEN_VARIABLE, bears_token, names_this_machine
from sparkcf.server.messages import SOCKET_NAME, Answer, Status
from sparkcf.server.metrics import Metrics
from sparkcf.server.worker_queue import WorkerQueue

_ROUTES = ("/recommend", "/similar", "/health", "/metrics", "/docs", "/openapi.json")
_TOO_LARGE = Answer.error(413, f"the body has more than {schemas.MOST_BYTES:,} bytes. Send fewer events or ids.")


def make_app(folder: Path, host: str, token: bytes) -> ASGIApp:
    """Returns the application. `folder` is the supervisor's private one, and an empty token means none."""
    app = FastAPI(title="sparkcf", version=__version__, redoc_url=None)
    figures = Metrics(folder)
    workers = WorkerQueue(folder / SOCKET_NAME)

    async def listed(method_name: str, request: Request) -> Response:
        body = await _read_body(request)
        answer = body if isinstance(body, Answer) else await workers.ask(method_name, body)
        figures.unknown_items.inc(answer.unknown_items)
        return _response(answer)

    @app.post("/recommend", openapi_extra=schemas.RECOMMEND)
    async def recommend(request: Request) -> Response:
        """The list for a known user, a visitor's session or a cart."""
        return await listed("recommend", request)

    @app.post("/similar", openapi_extra=schemas.SIMILAR)
    async def similar(request: Request) -> Response:
        """The list for a product page."""
        return await listed("similar", request)

    @app.get("/health")
    async def health(request: Request) -> dict[str, str | None]:
        """The served bundle, and why a newer one was refused. A request that lacks the token gets only the status."""
        if _refusal(request, host, token):
            return {"status": "ok"}
        status = Status.read(folder)
        return {"status": "ok", "version": status.version, "bundled": status.bundled, "refusal": status.refusal}

    @app.get("/metrics", response_class=Response)
    async def metrics() -> Response:
        """The server's figures, for Prometheus."""
        return Response(figures.text(), media_type="text/plain; version=0.0.4")

    return _Guard(app, host, token, figures)


class _Guard:
    """Refuses those who may not ask, and counts and times every request."""

    def __init__(self, app: ASGIApp, host: str, token: bytes, metrics: Metrics) -> None:
        self._app = app
        self._host = host
        self._token = token
        self._metrics = metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began = time.perf_counter()
        route = scope["path"] if scope["path"] in _ROUTES else "other"

        async def record_and_send(message: Message) -> None:
            if message["type"] == "http.response.start":
                self._metrics.record(route, message["status"], time.perf_counter() - began)
            await send(message)

        refusal = _refusal(Request(scope), self._host, self._token)
        respond = _response(refusal) if refusal and route != "/health" else self._app
        await respond(scope, receive, record_and_send)


def _refusal(request: Request, host: str, token: bytes) -> Answer | None:
    if token and not bears_token(request.headers.get("authorization", ""), token):
        return Answer.error(401, f'send the header "Authorization: Bearer TOKEN", with the server\'s {TOKEN_VARIABLE}.')
    if not token and not names_this_machine(request.headers.get("host", host), host):
        return Answer.error(403, f"the Host header must be localhost, unless the server has a {TOKEN_VARIABLE}.")
    return None


async def _read_body(request: Request) -> bytes | Answer:
    """Returns the body, or a refusal as soon as it is known to be too large."""
    if int(request.headers.get("content-length", 0)) > schemas.MOST_BYTES:
        return _TOO_LARGE
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > schemas.MOST_BYTES:
                return _TOO_LARGE
    except ClientDisconnect:
        return Answer.error(400, "the body was cut short.")
    return bytes(body)


def _response(answer: Answer) -> Response:
    headers = {"WWW-Authenticate": "Bearer"} if answer.status == 401 else None
    return Response(answer.body, answer.status, headers, "application/json")
