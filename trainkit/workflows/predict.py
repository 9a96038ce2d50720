"""`trainkit predict`: from the user's files to whatever the task's output writes, a batch at a time."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from trainkit.data.inputs.tables import BLANK, FileOptions
from trainkit.foundations import terminal
from trainkit.foundations.errors import UsageError
from trainkit.outputs.destination import TERMINAL, Destination
from trainkit.outputs.embeddings import Embeddings
from trainkit.outputs.video import writing_video
from trainkit.workflows.data_guard import refuse_to_replace_data
from trainkit.workflows.predictor import Predictor
from trainkit.workflows.trained import Trained

_MOST_LISTED_TWICE = 20


class _NothingRead(Exception):
    """Leaves the writer, so that an earlier file of results is kept."""


def predict(
    trained: Trained,
    typed: Sequence[str],
    output: Path | None,
    device: str,
    flags: Mapping[str, Any],
    split: str | None = None,
    overrides: Sequence[str] = (),
) -> int:
    """`flags` are the others that were given. Returns 1 if some inputs could not be read, and 2 if none could.

    A `split` or `overrides` name a Dataset, in the place of `typed`.
    """
    path = output or TERMINAL
    refuse_to_replace_data(trained.config, path, "--output")
    terminal.say(trained.describe())
    files = FileOptions(flags.get("encoding"), flags.get("sheet"), "--")
    predictor = Predictor(trained, device, flags.get("batch_size"), files)
    if "embeddings" in flags and "embeddings" in predictor.output.options:
        predictor.output = Embeddings()
    is_only_drawn = "video" in flags and not flags.keys() & {"prelabels", "overlays", "embeddings", "top_k"}
    if output is None and predictor.output.usage and not is_only_drawn:
        raise UsageError(f"Say where the results go, as in --output {predictor.output.usage}.")
    _refuse_idle_flags(predictor, flags)
    predictor = predictor.adjusted({name: flags[name] for name in predictor.adjustable if name in flags})
    if split or overrides:
        from trainkit.workflows.predict_split import predict_split

        count = predict_split(trained, split, overrides, predictor, Destination(path, top_k=flags.get("top_k")))
        terminal.say(f"Wrote {count:,} prediction(s) to {output}")
        return 0
    sources = [*(predictor.input.find(typed, skip=path) if typed else ()), *flags.get("text", ())]
    listed = predictor.input.listed(sources)
    destination = Destination(path, listed, flags.get("top_k"), "overlays" in flags, flags.get("prelabels"))
    writers = [predictor.output.writer(destination)] if output or "video" not in flags else []
    writers += [writing_video(predictor.output, flags["video"])] if "video" in flags else []

    failures: list[str] = []
    written = failed = 0
    with (
        suppress(_NothingRead),
        terminal.collecting_warnings() as warnings,
        ExitStack() as stack,
    ):
        writes = list(map(stack.enter_context, writers))
        warnings.show()  # from here on, each is shown as it comes, and only once
        total = len(destination.sources) if predictor.input.has_an_item_in_each_source else None
        items = terminal.with_progress(predictor.input.read(sources), total, "Predicting")
        for item, result in predictor.results(items):
            if not item.problem:
                for write in writes:
                    write(item, result)
                written += 1
                continue
            has_a_row = destination.write_problem(item)
            if item.problem != BLANK:
                failed += 1
                failures += [item.complaint] * (failed <= _MOST_LISTED_TWICE or not has_a_row)
        if not written:
            raise _NothingRead
    if written and output:
        terminal.say(f"Wrote {written:,} {'embedding' if 'embeddings' in flags else 'prediction'}(s) to {output}")
    if written and "video" in flags:
        terminal.say(f"Wrote {written:,} frame(s) to {flags['video']}")
    if failed:
        more = [f"and {failed - len(failures):,} more"] * (failed > len(failures))
        terminal.complain("\n  ".join([f"{failed:,} input(s) got no prediction:", *failures, *more]))
    elif not written:
        raise UsageError(f"There is nothing to predict for in {', '.join(typed)}.")
    return 0 if not failed else 1 if written else 2


def _refuse_idle_flags(predictor: Predictor, flags: Mapping[str, Any]) -> None:
    followed = {*predictor.output.options, *predictor.adjustable, *predictor.input.options}
    followed |= {"batch_size"} if predictor.input.takes_batches else set()
    if idle := [name for name in flags if name not in followed]:
        raise UsageError(f"--{idle[0].replace('_', '-')} has no meaning for this model's predictions. Drop it.")
