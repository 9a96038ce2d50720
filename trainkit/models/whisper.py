"""`model=whisper`: Whisper's encoder under a linear head, for clips of any length."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from trainkit.foundations.arguments import Must
from trainkit.foundations.errors import UsageError
from trainkit.foundations.hub import Repository
from trainkit.models.hf import loading

_RATE, _FRAME, _HOP = 16_000, 400, 160
_WINDOWS_AT_ONCE = 8
_MASKS, _WIDEST_MASK = 2, 0.15


class Whisper(nn.Module):
    """Classifies audio by the mean of each of the encoder's layers over time.

    Whisper pads every clip to 30 seconds. Here its position embeddings are cut to the clip's length instead.

    Args:
        name: Its name on the hub, or its folder.
        revision: A branch, tag or commit on the hub.
        pretrained: Start from the published weights. Otherwise only the architecture is taken.
        window_seconds: A longer clip is scored over equal windows of at most this length, which are averaged.
        spec_augment: In fine-tuning, blank two random stretches of time and two bands of frequencies.
    """

    mel_filters: Tensor
    fourier_basis: Tensor

    def __init__(
        self,
        num_classes: int,
        base_model: Mapping[str, Any] | None = None,
        restoring: bool = False,
        name: str = "openai/whisper-tiny",
        revision: str | None = None,
        pretrained: bool = True,
        window_seconds: Annotated[float, Must("a number from 0.2 to 30", lambda x: 0.2 <= x <= 30)] = 10.0,
        spec_augment: bool = True,
    ) -> None:
        super().__init__()
        repository = Repository(name, revision)
        is_stored = base_model is not None and restoring
        config = (
            loading.stored_config(base_model["config"]) if base_model and is_stored else repository.load("AutoConfig")
        )
        if config.model_type != "whisper":
            raise UsageError(f"model.name: {name} is not a Whisper model. Name one, such as openai/whisper-base.")
        from transformers.audio_utils import mel_filter_bank
        from transformers.models.whisper.modeling_whisper import WhisperEncoder

        self.base_model = {"config": loading.as_stored(config)}
        config._attn_implementation = "sdpa"
        self.encoder = WhisperEncoder(config).float()
        if pretrained and not restoring:
            published = loading.with_weights(repository, "AutoModel", config, torch.float32).network
            self.encoder.load_state_dict(published.encoder.state_dict())
        self.encoder.layer_norm = nn.Identity()  # type: ignore[assignment]  # every layer is normalised alike
        self.encoder.embed_positions.requires_grad_(False)
        self.head = nn.Linear(config.d_model * (config.encoder_layers + 1), num_classes)
        self.window = round(window_seconds * _RATE)
        self.spec_augment = spec_augment

        filters = mel_filter_bank(_FRAME // 2 + 1, config.num_mel_bins, 0, _RATE / 2, _RATE, "slaney", "slaney")
        angles = torch.outer(torch.arange(_FRAME // 2 + 1), torch.arange(_FRAME)).double() * 2 * math.pi / _FRAME
        basis = torch.cat([angles.cos(), angles.sin()]).float() * torch.hann_window(_FRAME)
        self.register_buffer("mel_filters", torch.tensor(filters.T, dtype=torch.float32), persistent=False)
        self.register_buffer("fourier_basis", basis[:, None], persistent=False)

    def extra_repr(self) -> str:
        return f"window={self.window}"  # the cache of features goes by this too

    def forward(self, audio: Tensor | Sequence[Tensor], lengths: Tensor | None = None) -> Tensor:
        """`audio` is a list of whole clips; or N×T windows, of which only so many `lengths` may be real."""
        if isinstance(audio, Tensor):
            return self.head(self._features(audio, lengths))
        return self.head(torch.stack(list(map(self._features_of_clip, audio))))

    def through_export(self, exported: Callable[..., Tensor], audio: Sequence[Tensor]) -> Tensor:
        """The scores of whole clips, from an exported file, which takes only windows."""
        scores = (torch.cat([exported(audio=some) for some in self._windows_of(clip)]) for clip in audio)
        return torch.stack([one.mean(0) for one in scores])

    def _features_of_clip(self, clip: Tensor) -> Tensor:
        """By itself, so that not even its rounding depends on the other clips."""
        return torch.cat(list(map(self._features, self._windows_of(clip)))).mean(0)

    def _windows_of(self, clip: Tensor) -> Sequence[Tensor]:
        """In small batches."""
        count = math.ceil(len(clip) / self.window)
        return clip[: len(clip) // count * count].view(count, -1).split(_WINDOWS_AT_ONCE)

    def _features(self, audio: Tensor, lengths: Tensor | None = None) -> Tensor:
        encoder = self.encoder
        is_real = None
        longest = 2 * encoder.max_source_positions * _HOP
        if audio.shape[1] >= longest:
            if audio.shape[1] > longest:
                raise UsageError("Whisper takes at most 30 seconds at once. Lower data.crop_seconds.")
            audio = audio[:, :-1]  # the last sample would begin a frame that has no position
        with torch.autocast(audio.device.type, enabled=False):
            mel = self._log_mel(audio)
            if lengths is not None:  # what lies past a clip's end must be the zeros that a convolution pads with
                is_real = (torch.arange(mel.shape[2], device=mel.device) <= lengths[:, None] // _HOP)[:, None]
            loudest = (mel if is_real is None else mel.where(is_real, -10)).amax((1, 2), keepdim=True)
            mel = (mel.maximum(loudest - 8) + 4) / 4
        if is_real is not None and self.training and self.spec_augment:
            mel = _spec_augmented(mel, is_real.sum(2))
        states = F.gelu(encoder.conv1(mel if is_real is None else mel * is_real))
        states = F.gelu(encoder.conv2(states if is_real is None else states * is_real)).transpose(1, 2)
        states = states + encoder.embed_positions.weight[: states.shape[1]]
        is_real = None if is_real is None else is_real[..., ::2]
        means = [_mean_over_time(states, is_real)]
        for layer in encoder.layers:
            result = layer(states, None if is_real is None else is_real[:, None])
            states = result[0] if isinstance(result, tuple) else result
            means.append(_mean_over_time(states, is_real))
        return torch.cat(means, 1)

    def _log_mel(self, audio: Tensor) -> Tensor:
        """The Fourier transform is a convolution, which exports and runs on every device."""
        real, imaginary = F.conv1d(audio[:, None].float(), self.fourier_basis, None, _HOP, _FRAME // 2).chunk(2, 1)
        return (self.mel_filters @ (real.square() + imaginary.square())).clamp_min(1e-10).log10()


def _mean_over_time(states: Tensor, is_real: Tensor | None) -> Tensor:
    states = F.layer_norm(states.float(), states.shape[-1:])
    return states.mean(1) if is_real is None else (states * is_real.transpose(1, 2)).sum(1) / is_real.sum(2)


def _spec_augmented(mel: Tensor, frames: Tensor) -> Tensor:
    """Park et al., 2019, without the time warp. `frames` is N×1."""
    for axis, size in (1, mel.shape[1]), (2, frames):
        shares, starts = torch.rand(2, len(mel), _MASKS, device=mel.device)
        widths = shares * _WIDEST_MASK * size
        offsets = torch.arange(mel.shape[axis], device=mel.device) - (starts * (size - widths))[..., None]
        is_masked = ((offsets >= 0) & (offsets < widths[..., None])).any(1)
        mel = mel.masked_fill(is_masked.unsqueeze(3 - axis), 0)
    return mel
