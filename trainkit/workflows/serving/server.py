"""The application, and the process that serves it."""

import socket
from contextlib import suppress
from pathlib import Path
from typing import Any

import jinja2
import uvicorn
from fastapi import FastAPI, Request
from starlette.responses import HTMLResponse, JSONResponse

from trainkit._version import __version__
from trainkit.data.inputs.images import Images
from trainkit.foundations import terminal
from trainkit.foundations.errors import Interrupted, UsageError
from trainkit.foundations.paths import without_folders
from trainkit.outputs.generation import Generated
from trainkit.workflows.predictor import Predictor
from trainkit.workflows.serving import chatting, predicting
from trainkit.workflows.serving.batching import Batcher
from trainkit.workflows.serving.limits import Gate, Limits

_SECONDS_TO_FINISH = 120


def application(predictor: Predictor, name: str, limits: Limits, api_key: str | None) -> FastAPI:
    if "max_pixels" in predictor.input.adjustable:
        predictor = predictor.adjusted({"max_pixels": limits.pixels})
    if isinstance(predictor.output, Generated) and predictor.output.max_tokens > limits.tokens:
        predictor = predictor.adjusted({"max_tokens": limits.tokens})
    app = FastAPI(title="trainkit", version=__version__, redoc_url=None)
    batcher = Batcher(predictor)
    template = jinja2.Template(Path(__file__).with_name("page.html").read_text(encoding="utf-8"), autoescape=True)
    fields = predictor.input.served_fields() if predictor.input.served_as == "text" else {}
    page = template.render(
        name=name, fields=fields, draws=isinstance(predictor.input, Images), needs_key=api_key is not None
    )

    @app.get("/", include_in_schema=False)
    def try_it() -> HTMLResponse:
        return HTMLResponse(page.encode(errors="replace"))

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.exception_handler(UsageError)
    async def refuse(_: Request, error: UsageError) -> Any:
        return JSONResponse({"detail": without_folders(error).encode(errors="replace").decode()}, 422)

    app.include_router(predicting.routes(predictor, batcher, limits))
    if predictor.is_chat:
        app.include_router(chatting.routes(predictor, batcher, limits, name))
    app.add_middleware(Gate, limits=limits, api_key=api_key)
    return app


def listening(host: str, port: int) -> socket.socket:
    """Before the model is loaded, so that a port which is taken is found at once."""
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise UsageError(f"Cannot listen on {host}, port {port}: {error}. Choose another --port or --host.") from None


def serve(app: FastAPI, listener: socket.socket) -> None:
    """Until SIGTERM or Ctrl-C, after which the requests under way are finished."""
    host, port = listener.getsockname()[:2]
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each answer would wait 40 ms for an ACK
    terminal.say(f"Serving at http://{f'[{host}]' if ':' in host else host}:{port}, with the API under /docs.", "bold")
    config = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=_SECONDS_TO_FINISH)
    with suppress(Interrupted):  # uvicorn raises the signal again once it has finished
        uvicorn.Server(config).run([listener])
