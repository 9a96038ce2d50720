"""Where a Hugging Face model's files are: a folder, or a name on the hub."""

import json
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trainkit.foundations.errors import UsageError, in_brief, require_packages


@dataclass(frozen=True)
class Repository:
    name: str
    revision: str | None = None
    trust_remote_code: bool = False
    key: str = "model.name"
    """The config key that gave `name`, for messages."""

    @property
    def is_local(self) -> bool:
        return os.path.isdir(self.name)  # noqa: PTH112 (never raises)

    def load(self, auto_class: str, **options: Any) -> Any:
        """Call `from_pretrained` of the transformers class of that name."""
        require_packages(f"{self.key}={self.name}", {"transformers": "transformers"})
        import transformers

        with self._explaining_failures(), quietly():
            return getattr(transformers, auto_class).from_pretrained(
                self.name, revision=self.revision, trust_remote_code=self.trust_remote_code, **options
            )

    def stop_ids(self) -> list[int]:
        """Of the tokens at which its model stops generating. A tokenizer on its own has none."""
        for auto_class in "GenerationConfig", "AutoConfig":
            with suppress(UsageError):
                if (found := getattr(self.load(auto_class), "eos_token_id", None)) is not None:
                    return [found] if isinstance(found, int) else list(found)
        return []

    def json(self, name: str) -> Any:
        """The content of one of its files, or None if it has no such file."""
        require_packages(f"{self.key}={self.name}", {"transformers": "transformers"})
        from transformers.utils import cached_file

        try:
            return json.loads(Path(str(cached_file(self.name, name, revision=self.revision))).read_bytes())
        except OSError:
            return None

    def folder(self) -> Path:
        """Of the files that have been loaded. In the hub's cache, its name is the commit."""
        from transformers.utils import cached_file

        with self._explaining_failures():
            return Path(str(cached_file(self.name, "config.json", revision=self.revision))).parent

    @contextmanager
    def _explaining_failures(self) -> Iterator[None]:
        if self.name.startswith(("/", ".", "~")) and not self.is_local:
            raise UsageError(f"{self.key}: there is no folder {self.name}.")
        try:
            yield
        except MemoryError:
            raise
        except Exception as error:  # the hub's client, and each file format, has exceptions of its own
            raise UsageError(self._explanation(error)) from None

    def _explanation(self, error: Exception) -> str:
        if "trust_remote_code" in str(error):
            return (
                f"{self.name} comes with code of its own, which loading it would run. If you trust it, train with "
                "model=hf and model.trust_remote_code=true. Commands that open such a run then need --trust."
            )
        if self.is_local or isinstance(error, ImportError | TypeError | KeyError) or type(error) is ValueError:
            return f"{self.key}: cannot load {self.name}: {in_brief(error)}"
        revision = f" --revision {self.revision}" if self.revision else ""
        return (
            f"Could not get {self.name} from the Hugging Face hub: {in_brief(error, 160)}\n"
            f"Check the name. Without a network, run `hf download {self.name}{revision} --local-dir FOLDER` "
            f"where there is one, and give that folder as {self.key}."
        )


@contextmanager
def quietly() -> Iterator[None]:
    """Without transformers' reports on loading and saving. What matters in them, trainkit says itself."""
    from transformers.utils import logging as reports

    verbosity = reports.get_verbosity()
    reports.set_verbosity(logging.ERROR)
    # `disable_progress_bar` would hide those of downloads too.
    hook = reports.set_tqdm_hook(lambda make, arguments, options: make(*arguments, **options | {"disable": True}))
    try:
        yield
    finally:
        reports.set_verbosity(verbosity)
        reports.set_tqdm_hook(hook)
