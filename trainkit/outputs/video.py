"""`predict --video`: the frames of a video, with their results drawn on them."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

from trainkit.data.inputs.base import Item
from trainkit.foundations import output_files, row_files
from trainkit.foundations.errors import UsageError, require_packages
from trainkit.outputs.base import Output
from trainkit.outputs.destination import Write

_TICK = Fraction(1, 1000)


@contextmanager
def writing_video(output: Output, path: Path) -> Iterator[Write]:
    """H.264, without sound. Each frame keeps its time."""
    row_files.check_destination(path, "--video", (".mp4",))
    require_packages("--video", {"av": "av"})
    import av

    with ExitStack() as stack:
        container: Any = None
        stream: Any = None
        latest, source = -1, ""

        def write(item: Item, result: Any) -> None:
            nonlocal container, stream, latest, source
            if (
                "seconds" not in (item.columns or ())
                or item.row is None
                or (source := source or item.source) != item.source
            ):
                raise UsageError("--video draws on the frames of one video or animation. Give only that as the input.")
            picture = output.plot(item, result).convert("RGB")
            if stream is None:  # as with rows, a file that exists is kept if nothing can be read
                file = stack.enter_context(stack.enter_context(output_files.replacing(path)).open("wb"))
                container = stack.enter_context(av.open(file, "w", "mp4"))
                stream = container.add_stream("h264", options={"preset": "veryfast"})
                stream.width, stream.height = (side + side % 2 for side in picture.size)  # as the codec needs
                stream.codec_context.time_base = stream.time_base = _TICK
                stack.callback(lambda: container.mux(stream.encode()))
            frame = av.VideoFrame.from_image(picture)
            latest = max(round((item.columns or {})["seconds"] / _TICK), latest + 1)
            frame.pts, frame.time_base = latest, _TICK
            container.mux(stream.encode(frame))

        yield write
