"""`trainkit predict`: from the user's files to whatever the task's output writes, a batch at a time."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from trainkit.data.inputs.base import Item
from trainkit.data.inputs.texts import Texts
from trainkit.foundations import terminal
from trainkit.foundations.errors import UsageError
from trainkit.outputs.destination import TERMINAL, Destination
from trainkit.outputs.embeddings import Embeddings
from trainkit.workflows.data_guard import refuse_to_replace_data
from trainkit.workflows.predictor import Predictor
from trainkit.workflows.trained import Trained


@dataclass(frozen=True)
class PredictOptions:
    output: Path | None
    top_k: int | None = None
    overlays: bool = False
    embeddings: bool = False
    batch_size: int | None = None
    device: str = "auto"
    max_tokens: int | None = None
    temperature: float | None = None
    seed: int | None = None
    text: Sequence[str] | None = None


def predict(trained: Trained, typed: Sequence[str], options: PredictOptions) -> int:
    """Returns the exit status: 1 if some inputs could not be read, 2 if none could."""
    output = options.output or TERMINAL
    refuse_to_replace_data(trained.config, output, "--output")
    terminal.say(trained.describe())
    predictor = Predictor(trained, options.device, options.batch_size)
    if options.embeddings and "embeddings" in predictor.output.options:
        predictor.output = Embeddings()
    _refuse_idle_options(predictor, options)
    changes = {name: getattr(options, name, None) for name in predictor.output.adjustable}
    predictor = predictor.adjusted({name: value for name, value in changes.items() if value is not None})
    sources = [*(predictor.input.find(typed, skip=output) if typed else ()), *(options.text or ())]
    destination = Destination(output, sources, options.top_k, options.overlays)

    failures: list[str] = []
    written = 0
    with terminal.collecting_warnings() as warnings, predictor.output.writer(destination) as write:
        warnings.show()  # from here on, each is shown as it comes, and only once
        total = len(sources) if predictor.input.has_an_item_in_each_source else None
        items = terminal.with_progress(predictor.input.read(sources), total, "Predicting")
        for item, result in predictor.results(_readable(items, failures)):
            write(item, result)
            written += 1
    if written and options.output:
        terminal.say(f"Wrote {written:,} {'embedding' if options.embeddings else 'prediction'}(s) to {options.output}")
    if failures:
        terminal.complain("\n  ".join([f"{len(failures)} input(s) could not be read:", *failures]))
    elif not written:
        raise UsageError(f"There is nothing to predict for in {', '.join(typed)}.")
    return 0 if not failures else 1 if written else 2


def _readable(items: Iterable[Item], failures: list[str]) -> Iterator[Item]:
    for item in items:
        if item.problem:
            failures.append(f"{item.source}: {item.problem}")
        else:
            yield item


def _refuse_idle_options(predictor: Predictor, options: PredictOptions) -> None:
    if options.output is None and predictor.output.usage:
        raise UsageError(f"Say where the results go, as in --output {predictor.output.usage}.")
    followed = *predictor.output.options, *predictor.output.adjustable
    applies = {
        name: name in followed for name in ("top_k", "overlays", "embeddings", "max_tokens", "temperature", "seed")
    }
    applies["text"] = isinstance(predictor.input, Texts)
    applies["batch_size"] = predictor.input.takes_batches
    for name, is_followed in applies.items():
        value = getattr(options, name)
        if value is not None and value is not False and not is_followed:
            raise UsageError(f"--{name.replace('_', '-')} has no meaning for this model's predictions. Drop it.")
