"""OpenAI's chat completions, for a chat model."""

import asyncio
import json
import secrets
import threading
import time
from collections.abc import AsyncIterator
from typing import Any

from fastapi import APIRouter, HTTPException
from pydantic import BaseModel, ConfigDict, Field
from starlette.responses import StreamingResponse

from trainkit.outputs.streaming import AnswerStream
from trainkit.workflows.predictor import Predictor
from trainkit.workflows.serving.batching import Batcher
from trainkit.workflows.serving.limits import Limits
from trainkit.workflows.serving.predicting import refuse_long_texts

_NEUTRAL = {"n": 1, "top_p": 1, "presence_penalty": 0, "frequency_penalty": 0, "tool_choice": "auto"}
"""Options that are not applied, with the value at which they change nothing."""
_NOT_ABOUT_THE_ANSWER = ("model", "user", "metadata", "store")


class ChatRequest(BaseModel):
    model_config = ConfigDict(extra="allow")

    messages: list[dict[str, Any]] = Field(min_length=1)
    tools: list[dict[str, Any]] | None = None
    stream: bool | None = False
    stream_options: dict[str, Any] | None = None
    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    temperature: float | None = Field(None, ge=0, le=2)
    top_k: int | None = Field(None, ge=1)
    seed: int | None = Field(None, ge=0)
    stop: str | list[str] | None = None


def routes(predictor: Predictor, batcher: Batcher, limits: Limits, name: str) -> APIRouter:
    router = APIRouter(prefix="/v1")

    @router.get("/models")
    def models() -> Any:
        return {"object": "list", "data": [{"id": name, "object": "model", "created": 0, "owned_by": "trainkit"}]}

    @router.post("/chat/completions")
    async def complete(request: ChatRequest) -> Any:
        answer = _Answer(_started(request, predictor, limits), request.stop, batcher)
        head = {"id": f"chatcmpl-{secrets.token_hex(12)}", "created": int(time.time()), "model": name}
        if request.stream:
            return StreamingResponse(
                _events(answer, head, request.stream_options or {}), media_type="text/event-stream"
            )
        message = {"role": "assistant", "content": "".join([piece async for piece in answer.pieces()])}
        choice = {"index": 0, "message": message, "finish_reason": answer.finish_reason}
        return head | {"object": "chat.completion", "choices": [choice], "usage": answer.usage}

    return router


def _started(request: ChatRequest, predictor: Predictor, limits: Limits) -> AnswerStream:
    for option, value in (request.model_extra or {}).items():
        if value and option not in _NOT_ABOUT_THE_ANSWER and value != _NEUTRAL.get(option):
            raise HTTPException(400, f"{option} is not supported. Leave it out.")
    refuse_long_texts(predictor, [json.dumps([request.messages, request.tools], ensure_ascii=False)], 2 * limits.tokens)
    options = request.model_dump(include={"temperature", "top_k", "seed"}, exclude_none=True)
    if wanted := request.max_completion_tokens or request.max_tokens:
        options["max_tokens"] = wanted
    stream = predictor.stream(request.messages, request.tools, **options)
    if max(stream.prompt_tokens, wanted or 0) > limits.tokens:
        raise HTTPException(413, f"The chat and the answer may each have {limits.tokens:,} tokens (--max-tokens).")
    return stream


class _Answer:
    def __init__(self, stream: AnswerStream, stop: str | list[str] | None, batcher: Batcher) -> None:
        self._stream, self._batcher = stream, batcher
        self._stops = list(filter(None, [stop] if isinstance(stop, str) else stop or ()))
        self._has_met_a_stop = False

    @property
    def finish_reason(self) -> str:
        return "stop" if self._stream.is_complete or self._has_met_a_stop else "length"

    @property
    def usage(self) -> dict[str, int]:
        counts = {"prompt_tokens": self._stream.prompt_tokens, "completion_tokens": self._stream.answer_tokens}
        return counts | {"total_tokens": sum(counts.values())}

    async def pieces(self) -> AsyncIterator[str]:
        """The model stops when the client leaves."""
        loop, ready, has_left = asyncio.get_running_loop(), asyncio.Queue[str | None](), threading.Event()

        def generate() -> None:
            sent, held_back = 0, max(map(len, self._stops), default=1) - 1
            end = None
            for _ in () if has_left.is_set() else self._stream:
                text = self._stream.text
                end = min((place for stop in self._stops if (place := text.find(stop)) >= 0), default=None)
                if end is not None or has_left.is_set():
                    break
                loop.call_soon_threadsafe(ready.put_nowait, text[sent : (sent := max(len(text) - held_back, sent))])
            self._has_met_a_stop = end is not None
            loop.call_soon_threadsafe(ready.put_nowait, self._stream.text[sent:end])

        work = asyncio.ensure_future(self._batcher.alone(generate))
        work.add_done_callback(lambda _: ready.put_nowait(None))
        try:
            while (piece := await ready.get()) is not None:
                if piece:
                    yield piece
            await work
        finally:
            has_left.set()


async def _events(answer: _Answer, head: dict[str, Any], options: dict[str, Any]) -> AsyncIterator[str]:
    def event(delta: dict[str, str] | None, finish_reason: str | None = None, **more: Any) -> str:
        choices = [] if delta is None else [{"index": 0, "delta": delta, "finish_reason": finish_reason}]
        return f"data: {json.dumps(head | {'object': 'chat.completion.chunk', 'choices': choices} | more)}\n\n"

    yield event({"role": "assistant", "content": ""})
    async for piece in answer.pieces():
        yield event({"content": piece})
    yield event({}, answer.finish_reason)
    if options.get("include_usage"):
        yield event(None, usage=answer.usage)
    yield "data: [DONE]\n\n"
