"""Tones whose pitch gives their class, and a tiny Whisper."""

from pathlib import Path

import numpy as np
import soundfile
import torch

PITCHES = {"low": 220, "middle": 880, "high": 2500}
SMALL = ["experiment=audio", "model.name=whisper", "model.window_seconds=1", "~hooks.tensorboard"]


def tone(pitch, seconds=0.4, rate=16000, seed=0):
    generator = np.random.default_rng(seed)
    times = np.arange(round(seconds * rate)) / rate
    return 0.4 * np.sin(2 * np.pi * pitch * generator.uniform(0.9, 1.1) * times) * (1.1 + np.sin(9 * times + seed)) / 2


def write(path, samples, rate=16000):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, rate)


def make_clips(root, count=8):
    """Of several formats, rates, channel counts and lengths."""
    for name, pitch in PITCHES.items():
        for n in range(count):
            rate, ending = (8000, 16000, 44100)[n % 3], ("wav", "FLAC", "ogg", "mp3")[n % 4]
            samples = tone(pitch, (0.3, 0.7, 2.3)[n // 3 % 3], rate, seed=n)
            write(Path(root, name, f"{n}.{ending}"), np.stack([samples] * (1 + n % 2), 1), rate)
    return Path(root).absolute()


def make_whisper(folder):
    from transformers import WhisperConfig, WhisperModel

    sizes = {"d_model": 16, "encoder_ffn_dim": 32, "decoder_ffn_dim": 8, "encoder_layers": 2, "decoder_layers": 1}
    sizes |= {"vocab_size": 4, "encoder_attention_heads": 2, "decoder_attention_heads": 2}
    tokens = dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id", "decoder_start_token_id"], 0)
    torch.manual_seed(0)
    WhisperModel(WhisperConfig(init_std=0.2, **sizes | tokens)).save_pretrained(folder)
