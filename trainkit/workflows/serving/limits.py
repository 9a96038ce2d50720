"""What a request must pass before any work is done for it."""

import hmac
import ipaddress
from dataclasses import dataclass
from typing import Any

from fastapi import HTTPException
from starlette.datastructures import URL, Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_OPEN_PATHS = ("/", "/health", "/docs", "/openapi.json")


@dataclass(frozen=True)
class Limits:
    body_bytes: int
    pixels: int
    tokens: int
    queue: int


class Gate:
    """Checks the key, the number of requests under way and the body's size."""

    def __init__(self, app: ASGIApp, limits: Limits, api_key: str | None) -> None:
        self._app, self._limits, self._api_key = app, limits, api_key
        self._under_way = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        if refusal := self._refusal(scope):
            status, detail, headers = refusal
            return await JSONResponse({"detail": detail}, status, headers)(scope, receive, send)
        received = 0

        async def counted() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > self._limits.body_bytes:  # a chunked body states no length
                raise HTTPException(413, self._too_large)
            return message

        is_work = scope["method"] == "POST"
        self._under_way += is_work
        try:
            return await self._app(scope, counted, send)
        finally:
            self._under_way -= is_work

    @property
    def _too_large(self) -> str:
        return f"The body has more than {self._limits.body_bytes:,} bytes (the limit is --max-body-mb)."

    def _refusal(self, scope: Scope) -> tuple[int, str, dict[str, str]] | None:
        headers = Headers(scope=scope)
        if self._api_key is None and not _is_from_this_machine(headers):
            return 403, "Without an API key, only localhost is served, and no page of another site.", {}
        if self._api_key is not None and scope["path"] not in _OPEN_PATHS:
            given = headers.get("authorization", "").removeprefix("Bearer ")
            if not hmac.compare_digest(given.encode(), self._api_key.encode()):
                return 401, "Send the API key as `Authorization: Bearer KEY`.", {"WWW-Authenticate": "Bearer"}
        if int(headers.get("content-length") or 0) > self._limits.body_bytes:
            return 413, self._too_large, {}
        if scope["method"] == "POST" and self._under_way >= self._limits.queue:
            return 429, f"{self._under_way} requests are under way (the limit is --max-queue).", {"Retry-After": "1"}
        return None


def is_loopback(host: Any) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _is_from_this_machine(headers: Headers) -> bool:
    """Any page in the user's browser can reach localhost, also under a name of its own."""
    try:
        addresses = [URL(f"//{headers.get('host', '')}"), *map(URL, headers.getlist("origin"))]
        return all(is_loopback(address.hostname) for address in addresses)
    except ValueError:
        return False
