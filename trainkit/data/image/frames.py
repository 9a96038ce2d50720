"""The frames of videos and animations, one at a time."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from PIL import Image, ImageSequence

from trainkit.data.image import decoding
from trainkit.foundations.errors import require_packages

VIDEOS = {".mp4": "mov", ".m4v": "mov", ".mov": "mov", ".mkv": "matroska", ".webm": "matroska", ".avi": "avi"}
"""With the only container that each is read as. Others, such as playlists, could lead FFmpeg to further files."""
_ANIMATIONS = (".gif", ".webp", ".png", ".apng")


class Frame(NamedTuple):
    image: Image.Image
    seconds: float


def has_frames(path: Path) -> bool:
    if path.suffix.lower() in _ANIMATIONS:
        with suppress(OSError, ValueError, Image.DecompressionBombError), Image.open(path) as image:
            return bool(getattr(image, "is_animated", False))
    return path.suffix.lower() in VIDEOS


def frames_of(path: Path, max_pixels: int) -> Iterator[Frame]:
    """Upright. Raises `Unreadable`, perhaps after some."""
    return (_of_video if path.suffix.lower() in VIDEOS else _of_animation)(path, max_pixels)


def _of_animation(path: Path, max_pixels: int) -> Iterator[Frame]:
    seconds = 0.0
    try:
        with Image.open(path) as image:
            if image.width * image.height > max_pixels:
                raise decoding.too_large(max_pixels)
            for frame in ImageSequence.Iterator(image):
                yield Frame(frame.convert("RGBA"), round(seconds, 3))
                seconds += (frame.info.get("duration") or 100) / 1000
    except (OSError, ValueError, EOFError, IndexError):
        raise decoding.Unreadable("it is damaged") from None


def _of_video(path: Path, max_pixels: int) -> Iterator[Frame]:
    require_packages("A video", {"av": "av"})
    import av

    try:
        with path.open("rb") as file, av.open(file, "r", VIDEOS[path.suffix.lower()]) as container:
            if not container.streams.video:
                raise decoding.Unreadable("it holds no video")
            stream = container.streams.video[0]
            if stream.width * stream.height > max_pixels:
                raise decoding.too_large(max_pixels)
            for frame in container.decode(stream):
                yield Frame(frame.to_image().rotate(frame.rotation, expand=True), round(frame.time or 0, 3))
    except av.FFmpegError:
        raise decoding.Unreadable("it is damaged, or is not a video") from None
    except OSError as error:
        raise decoding.Unreadable(error.strerror or str(error)) from None
