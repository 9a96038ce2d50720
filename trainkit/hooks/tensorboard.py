import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

from torch import Tensor

from trainkit.engine.hook import Hook
from trainkit.engine.trainer import Trainer
from trainkit.foundations import files
from trainkit.foundations.paths import as_utf8, is_utf8
from trainkit.foundations.sections import flatten
from trainkit.runs.folder import to_yaml

_EVENT_FILES = "events.out.tfevents.*"


class TensorBoard(Hook):
    """Writes scalars, pictures, the config and hyperparameters to the run's tensorboard/ folder.

    Args:
        summary: Which value of each training scalar to show: the `latest`, the `mean` or `median`
            since the last log step, or the `run_mean`.
        pictures: Let the task draw the first batch of each evaluation.
    """

    def __init__(
        self, summary: Literal["latest", "mean", "median", "run_mean"] = "mean", pictures: bool = True
    ) -> None:
        self._summary = summary
        self._pictures = pictures
        self._opened = ExitStack()
        self._sizes: dict[str, int] | None = None
        self._folder: Path | None = None
        self.writer: Any = None
        """torch's `SummaryWriter`, on rank 0."""

    def before_train(self, trainer: Trainer) -> None:
        if trainer.rank != 0:
            return
        from torch.utils.tensorboard import SummaryWriter

        self._folder = trainer.run_dir / "tensorboard"
        self._opened.enter_context(_writer_thread_silenced())
        with self._writing():
            files.make_folder(self._folder)  # the writer would make the run's folder too
            if self._sizes is not None or trainer.step == 0:
                _cut_back(self._folder, self._sizes or {})
            is_first = not any(self._folder.glob(_EVENT_FILES))
            self.writer = SummaryWriter(self._utf8_name_of(self._folder), flush_secs=5)
            if is_first and (config := trainer.session.origin.config):
                self.writer.add_text("config", _as_code(to_yaml(config)), 0)
                self._describe_hyperparameters(trainer)

    def after_eval_step(self, trainer: Trainer) -> None:
        if self.writer and self._pictures and trainer.split in ("val", "test") and trainer.record["index"][0] == 0:
            for name, picture in trainer.task.draw(trainer.record).items():
                trainer.log_image(f"{trainer.split}/{name}", picture)

    def on_log(self, trainer: Trainer) -> None:
        if self.writer is None:
            return
        from tensorboard.compat.proto.summary_pb2 import Summary

        values = {name: value for name, value in trainer.logged.items() if not name.startswith("train_latest/")}
        for name, summary in trainer.averages.summaries().items() if self._summary != "mean" else ():
            if f"train/{name}" in values:
                values[f"train/{name}"] = getattr(summary, self._summary)
        # As one event: each costs a checksum and a hand-over to the writer's thread.
        scalars = Summary(
            value=[Summary.Value(tag=as_utf8(name), simple_value=value) for name, value in values.items()]
        )
        with self._writing():
            self.writer.file_writer.add_summary(scalars, trainer.step)
            for name, image in trainer.events.current.images.items():
                self.writer.add_image(as_utf8(name), _in_numpys_types(image), trainer.step)
            for name, drawn in trainer.events.current.histograms.items():
                drawn = _in_numpys_types(drawn).float()
                if (finite := drawn[drawn.isfinite()]).numel():
                    self.writer.add_histogram(as_utf8(name), finite, trainer.step)
            for name, table in trainer.events.current.texts.items():
                rows = (zip(table.columns, row, strict=True) for row in zip(*table.columns.values(), strict=True))
                parts = (f"**{title}**\n\n{_as_code(text)}" for row in rows for title, text in row)
                self.writer.add_text(as_utf8(name), "\n\n".join(parts), trainer.step)

    def close(self, trainer: Trainer) -> None:
        writer, self.writer = self.writer, None
        with self._opened, suppress(OSError):  # the last checkpoint has flushed it, or reported why it could not
            if writer is not None:
                writer.close()

    def state_dict(self) -> dict[str, Any]:
        if self.writer is None or self._folder is None:
            return {}
        with self._writing():
            self.writer.flush()
            return {"sizes": {path.name: path.stat().st_size for path in self._folder.glob(_EVENT_FILES)}}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._sizes = state["sizes"]

    def _utf8_name_of(self, folder: Path) -> str:
        """TensorBoard cannot write to a path that is not UTF-8. A link stands in."""
        if is_utf8(folder):
            return str(folder)
        link = Path(self._opened.enter_context(tempfile.TemporaryDirectory(prefix="trainkit-")), "tensorboard")
        link.symlink_to(folder)
        return str(link)

    def _writing(self) -> AbstractContextManager[None]:
        assert self._folder is not None
        return files.writing(self._folder)

    def _describe_hyperparameters(self, trainer: Trainer) -> None:
        """`add_hparams` would start a second run in a sub-folder; this uses the run's own scalars."""
        from torch.utils.tensorboard.summary import hparams

        settings = {
            key: value for key, value in flatten(trainer.session.origin.config).items() if not key.startswith("run.")
        }
        shown = {
            as_utf8(key): value if isinstance(value, int | float) else as_utf8(str(value))
            for key, value in settings.items()
            if value is not None
        }
        for summary in hparams(shown, dict.fromkeys([as_utf8(trainer.monitor.metric), "train/loss"], 0))[:2]:
            self.writer.file_writer.add_summary(summary)


def _in_numpys_types(tensor: Tensor) -> Tensor:
    return tensor.cpu().float() if tensor.is_floating_point() else tensor.cpu()


def _as_code(text: str) -> str:
    """TensorBoard reads Markdown, in which only code stays as it is."""
    return "\n".join(f"    {line}" for line in as_utf8(text).splitlines())


@contextmanager
def _writer_thread_silenced() -> Iterator[None]:
    """TensorBoard's thread prints a traceback for a failed write, and then raises it again in the next call."""
    outer = threading.excepthook

    def pass_on_others(failure: Any) -> None:
        is_from_writer = type(failure.thread).__module__.startswith("tensorboard.")
        if not (is_from_writer and isinstance(failure.exc_value, OSError)):
            outer(failure)

    threading.excepthook = pass_on_others
    try:
        yield
    finally:
        threading.excepthook = outer


def _cut_back(folder: Path, sizes: dict[str, int]) -> None:
    """Drop what was written after the checkpoint, so that no step appears twice."""
    for path in folder.glob(_EVENT_FILES):
        if path.name not in sizes:
            path.unlink()
        elif path.stat().st_size > sizes[path.name]:
            os.truncate(path, sizes[path.name])
