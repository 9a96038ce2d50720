"""Tones whose pitch rises, falls or stays."""

import wave
from pathlib import Path

import numpy as np

_OCTAVES = {"falling": -1.5, "rising": 1.5, "steady": 0.0}
_COUNTS = {"train": 20, "test": 5}
_RATE = 16000


def clips(root: Path) -> None:
    generator = np.random.default_rng(0)
    for split, count in _COUNTS.items():
        for name, octaves in _OCTAVES.items():
            (root / split / name).mkdir(parents=True)
            for number in range(count):
                progress = np.linspace(-0.5, 0.5, round(_RATE * generator.uniform(0.5, 1)))
                pitch = generator.uniform(500, 1000) * 2 ** (octaves * progress)
                samples = 0.4 * np.sin(2 * np.pi * pitch.cumsum() / _RATE) + generator.normal(0, 0.01, len(pitch))
                with wave.open(str(root / split / name / f"{number:03}.wav"), "wb") as file:
                    file.setparams((1, 2, _RATE, len(samples), "NONE", ""))
                    file.writeframes((samples * 32767).astype(np.int16).tobytes())
