"""Runs the model on one thread, over all the items that have arrived while it was busy."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

from trainkit.data.inputs.base import Item
from trainkit.workflows.predictor import Predictor

T = TypeVar("T")


class Batcher:
    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor
        self._thread = ThreadPoolExecutor(1, "model")
        self._waiting: deque[tuple[Item, asyncio.Future[Any]]] = deque()
        self._worker: asyncio.Task[None] | None = None

    async def result_for(self, item: Item) -> Any:
        future = asyncio.get_running_loop().create_future()
        self._waiting.append((item, future))
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return await future

    async def alone(self, work: Callable[[], T]) -> T:
        """For other work that needs the model."""
        return await asyncio.get_running_loop().run_in_executor(self._thread, work)

    async def _work(self) -> None:
        while self._waiting:
            taken = [self._waiting.popleft() for _ in range(min(len(self._waiting), self._predictor.batch_size))]
            items, futures = zip(*taken, strict=True)
            outcomes = await self.alone(partial(self._outcomes, items))
            for future, outcome in zip(futures, outcomes, strict=True):
                if not future.cancelled():
                    (future.set_exception if isinstance(outcome, Exception) else future.set_result)(outcome)

    def _outcomes(self, items: Sequence[Item]) -> list[Any]:
        """A result or an exception for each. If the batch fails, each item is tried by itself."""
        try:
            return [result for _, result in self._predictor.results(items)]
        except Exception as error:
            return [error] if len(items) == 1 else [self._outcomes([item])[0] for item in items]
