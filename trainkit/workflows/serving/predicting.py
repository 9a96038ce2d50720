"""`POST /predict`. What a request holds is always content, and never the name of a file or a URL."""

import asyncio
import json
import tempfile
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from fastapi import APIRouter, HTTPException, Query, Request
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import UploadFile
from starlette.responses import Response

from trainkit.data.inputs.base import Item
from trainkit.foundations import files
from trainkit.metrics.sections import as_data_url
from trainkit.workflows.predictor import Predictor
from trainkit.workflows.serving.batching import Batcher
from trainkit.workflows.serving.limits import Limits

_MOST_CHARACTERS_IN_A_TOKEN = 32
_MOST_ROWS = 1024
_TIMES_UNPACKED = 10


def refuse_long_texts(predictor: Predictor, texts: list[str], limit: int) -> None:
    """A huge text is refused by its length, before it is tokenised."""
    text = getattr(predictor.input, "text", None)
    length = sum(map(len, texts))
    if length > _MOST_CHARACTERS_IN_A_TOKEN * limit or (
        text and 4 * length > limit and sum(map(len, text.tokenizer.encode(texts))) > limit
    ):
        raise HTTPException(413, f"The text has more than {limit:,} tokens (the limit is --max-tokens).")


def routes(predictor: Predictor, batcher: Batcher, limits: Limits) -> APIRouter:
    router, takes_text = APIRouter(), predictor.input.served_as == "text"
    names = list(predictor.input.served_fields()) if takes_text else ["file"]
    field = {"type": "string"} if takes_text else {"type": "string", "format": "binary"}
    schema = {"type": "object", "properties": dict.fromkeys(names, field), "required": names}
    body = {"content": {"application/json" if takes_text else "multipart/form-data": {"schema": schema}}}
    has_roles = "role" in predictor.adjustable

    @router.post("/predict", openapi_extra={"requestBody": body | {"required": True}})
    async def predict(
        request: Request,
        plot: bool = False,
        role: Annotated[Literal["query", "document"] | None, Query(include_in_schema=has_roles)] = None,
    ) -> Response:
        """The model's result for one input. `plot=true` adds a `picture` of it, as a data URL."""
        reader = predictor.adjusted({"role": role} if role else {}).input
        if takes_text:
            items = list(reader.read([_text_in(await request.body(), predictor, limits)]))
        else:
            async with request.form(max_files=1) as form:
                upload = form.get("file")
                if not isinstance(upload, UploadFile):
                    raise HTTPException(422, "This model takes a file. Send it as the multipart field `file`.")
                items = await run_in_threadpool(_items_in, await upload.read(), upload.filename, predictor, limits)
        for problem in filter(None, (item.problem for item in items)):
            is_too_large = "the limit" in problem
            raise HTTPException(413 if is_too_large else 422, problem.replace("data.max_pixels", "--max-pixels"))
        answers = []
        for item, result in zip(items, await asyncio.gather(*map(batcher.result_for, items)), strict=True):
            answer = dict(predictor.output.served(result))
            if plot and "picture" not in answer:
                answer["picture"] = as_data_url(await run_in_threadpool(predictor.output.plot, item, result))
            answers.append(answer)
        content = answers[0] if len(answers) == 1 and items[0].row is None else {"rows": answers}
        return Response(files.to_json(content), media_type="application/json")

    return router


def _text_in(body: bytes, predictor: Predictor, limits: Limits) -> Any:
    """The input's one field, or else a row with the columns of the training table."""
    names = list(predictor.input.served_fields())
    try:
        row = json.loads(body, parse_int=str)
    except (ValueError, RecursionError):
        row = None
    is_a_row = isinstance(row, Mapping) and row and all(isinstance(value, str) for value in row.values())
    is_one_text = is_a_row and len(row) == 1 and list(row) in (["text"], names)
    if not (is_one_text or (is_a_row and hasattr(predictor.input, "text"))):
        example = json.dumps(dict.fromkeys(names, "…"), ensure_ascii=False)
        raise HTTPException(422, f"This model takes JSON such as {example}.")
    refuse_long_texts(predictor, [text.encode(errors="replace").decode() for text in row.values()], limits.tokens)
    return next(iter(row.values())) if is_one_text else dict(row)


def _items_in(content: bytes, name: str | None, predictor: Predictor, limits: Limits) -> list[Item]:
    if predictor.input.served_as == "bytes":
        return list(predictor.input.read([content]))
    ending = Path(name or "").suffix.lower()
    with tempfile.TemporaryDirectory(prefix="trainkit-") as folder:
        path = Path(folder, "upload" + ending * (ending[1:].isalnum() and len(ending) < 12))
        path.write_bytes(content)
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                if sum(entry.file_size for entry in archive.infolist()) > _TIMES_UNPACKED * limits.body_bytes:
                    raise HTTPException(413, "Unpacked, the file is too large (the limit follows --max-body-mb).")
        items = [item for _, item in zip(range(_MOST_ROWS + 1), predictor.input.read([str(path)]), strict=False)]
    if len(items) > _MOST_ROWS:
        raise HTTPException(413, f"The file has more than {_MOST_ROWS:,} rows. Send fewer, or use `trainkit predict`.")
    return items
