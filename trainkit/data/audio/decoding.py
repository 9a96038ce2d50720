"""From an audio file of any rate and number of channels to mono samples at 16 kHz."""

import io
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainkit.foundations.errors import require_packages

Samples = NDArray[np.float32]
EXTENSIONS = (".wav", ".flac", ".ogg", ".mp3", ".oga", ".opus", ".aiff", ".aif")
RATE = 16_000
MAX_SECONDS = 600.0
_HIGHEST_RATE = 768_000
_FEWEST_SAMPLES = RATE // 20
_QUIETEST_PEAK = 1e-4  # about three steps of a 16-bit file
_VALUES_AT_ONCE = 1 << 20
_UNKNOWN_SIZE = 0x7FFF0000
"""A WAV file that was written to a pipe states at least this size."""


class Unreadable(Exception):
    """The message completes a sentence about the file."""


def read_clip(source: Path | bytes, max_seconds: float = MAX_SECONDS) -> Samples:
    """The duration is checked in the header, before anything is decoded."""
    with _opened(source) as file:
        _check_duration(file.frames, file.samplerate, max_seconds)
        sizes = re.search(r"^data : (\d+) \(should be (\d+)\)", file.extra_info, re.MULTILINE)
        if sizes and int(sizes[2]) < int(sizes[1]) < _UNKNOWN_SIZE:
            raise Unreadable("it is cut short")
        return as_clip(_mono(file, file.frames), file.samplerate, max_seconds)


def read_crop(path: Path, seconds: float, place: float) -> Samples:
    """Only so much of the file is decoded. `place` goes from 0, its start, to 1, its end."""
    with _opened(path) as file:
        frames = min(round(seconds * file.samplerate), file.frames)
        file.seek(round(place * (file.frames - frames)))
        return _resampled(_mono(file, frames), file.samplerate)


def as_clip(samples: NDArray[Any], rate: int, max_seconds: float = MAX_SECONDS) -> Samples:
    """From floats between -1 and 1, with a column for each channel if there are several."""
    _check_duration(len(samples), rate, max_seconds)
    mono = samples.mean(1) if samples.ndim == 2 else samples
    if not np.isfinite(mono).all():
        raise Unreadable("it holds values that are not finite")
    if not len(mono) or np.ptp(mono) < _QUIETEST_PEAK:
        raise Unreadable("it is silent" if len(mono) else "it holds no sound")
    return _resampled(mono, rate)


def _check_duration(frames: int, rate: int, max_seconds: float) -> None:
    if not 0 < rate <= _HIGHEST_RATE:
        raise Unreadable(f"its sample rate is {rate:,} Hz, and the limit is {_HIGHEST_RATE:,}")
    if frames / rate > max_seconds:
        raise Unreadable(f"it lasts {frames / rate:,.0f} s, and the limit (data.max_seconds) is {max_seconds:g}")


@contextmanager
def _opened(source: Path | bytes) -> Iterator[Any]:
    require_packages("Audio", {"soundfile": "soundfile"})
    import soundfile

    try:
        raw = io.BytesIO(source) if isinstance(source, bytes) else source.open("rb")
        with raw, soundfile.SoundFile(raw) as file:
            yield file
    except OSError as error:
        raise Unreadable(error.strerror or str(error)) from None
    except soundfile.SoundFileError:
        raise Unreadable("it is damaged, or not a WAV, FLAC, OGG or MP3 file") from None


def _mono(file: Any, frames: int) -> Samples:
    """In blocks, as many channels at a high rate would not fit in memory."""
    blocks = [np.zeros(0, np.float32)]
    while frames > 0 and len(block := file.read(min(frames, _VALUES_AT_ONCE // file.channels), "float32", True)):
        blocks.append(block.mean(1))
        frames -= len(block)
    return np.concatenate(blocks)


def _resampled(mono: NDArray[Any], rate: int) -> Samples:
    if rate != RATE and len(mono):
        from scipy.signal import resample_poly

        shared = math.gcd(rate, RATE)
        mono = resample_poly(mono, RATE // shared, rate // shared)
    return np.pad(mono, (0, max(_FEWEST_SAMPLES - len(mono), 0))).astype(np.float32)
