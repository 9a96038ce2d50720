from dataclasses import dataclass

from trainkit.data.audio.decoding import EXTENSIONS
from trainkit.data.columns.image import Image


@dataclass(frozen=True)
class Audio(Image):
    """A value is the path of an audio file that exists, from `root`."""

    noun = "clip"
    extensions = EXTENSIONS
    usual = ("path", "file", "filename", "filepath", "audio", "audiopath", "audiofilepath", "clip", "wav"), ("fname",)
