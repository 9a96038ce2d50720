"""Reads the user's YAML files as their editors save them."""

import io
import os
from pathlib import Path
from typing import Any

import yaml
from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra.plugins.config_source import ConfigResult
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from trainkit.config.overrides import literal
from trainkit.foundations import config_limits
from trainkit.foundations.errors import UsageError
from trainkit.foundations.text_files import read_text
from trainkit.runs.folder import RunFolder


class UserSource(FileConfigSource):
    """Hydra's own source takes only UTF-8, and overlooks `# @package` behind a byte-order mark."""

    @staticmethod
    def scheme() -> str:
        return "user"

    def load_config(self, config_path: str) -> ConfigResult:
        path = Path(self.path) / self._normalize_file_name(config_path)
        run = RunFolder(path.parent)
        if path == run.config_file and run.is_run():  # `--config-dir RUN` repeats the run as it was
            return self._result(OmegaConf.create(_with_literal_paths(run.config())), {"package": None})
        config_limits.check_file_size(path)
        text = read_text(path).replace("\N{NO-BREAK SPACE}", " ")
        config_limits.check_yaml(text, path)
        header = self._get_header_dict(text)
        if config_path.startswith("experiment/"):
            header["package"] = header["package"] or "_global_"
        try:
            config = OmegaConf.load(io.StringIO(text))
        except yaml.MarkedYAMLError as error:
            line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
            hint = " Indent with spaces, not tabs." if "\t" in text else ""
            raise UsageError(f"{path}{line} is not valid YAML: {error.problem}.{hint}") from None
        except (yaml.YAMLError, OmegaConfBaseException, OSError) as error:
            raise UsageError(f"{path} is not a valid config: {str(error).splitlines()[0]}") from None
        if not isinstance(config, DictConfig):
            raise UsageError(f"{path} must hold `key: value` lines, not a list.")
        return self._result(config, header)

    def _result(self, config: Any, header: dict[str, str | None]) -> ConfigResult:
        return ConfigResult(config=config, path=f"{self.scheme()}://{self.path}", provider=self.provider, header=header)


def _with_literal_paths(value: Any) -> Any:
    """A `${` in the name of a real file or folder is no interpolation."""
    if isinstance(value, dict):
        return {key: _with_literal_paths(item) for key, item in value.items()}
    if isinstance(value, str) and "${" in value:
        places = Path(value), *Path(value).parents
        return literal(value) if any("${" in place.name and os.path.lexists(place) for place in places) else value
    return value
