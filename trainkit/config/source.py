"""Reads the user's YAML files as their editors save them."""

import io
from pathlib import Path
from typing import Any

import yaml
from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra.plugins.config_source import ConfigResult
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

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
        text = read_text(path).replace("\N{NO-BREAK SPACE}", " ")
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
        run = RunFolder(path.parent)
        if path == run.config_file and run.is_run():  # `--config-dir RUN` repeats the run as it was
            plain: Any = OmegaConf.to_container(config)
            config = OmegaConf.create(run.upgraded(plain))
        return ConfigResult(config=config, path=f"{self.scheme()}://{self.path}", provider=self.provider, header=header)
