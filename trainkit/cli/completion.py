"""Shell completion: Hydra's, behind the subcommands."""

import os
import re
import sys
from collections.abc import Sequence

from trainkit.cli.help import COMMANDS
from trainkit.config.application import Application
from trainkit.foundations.errors import UsageError


def complete(request: Sequence[str]) -> int:
    if len(request) != 1 or not re.fullmatch(r"(install|uninstall|query)=(bash|zsh|fish)", request[0]):
        raise UsageError('Write -sc install=bash, zsh or fish, as in: eval "$(trainkit -sc install=bash)"')
    app = Application()
    if request[0].startswith("query"):
        line = os.environ.get("COMP_LINE", "trainkit ")
        _, command, rest = [*re.split(r"\s+", line.lstrip(), maxsplit=2), None, None][:3]
        if rest is None:
            separator = "\n" if request[0].endswith("fish") else " "
            print(separator.join(name for name in COMMANDS if name.startswith(command or "")))
            return 0
        if command not in ("train", "check", "find-lr"):
            return 0  # the shell then completes paths
        folder, name = (
            re.search(rf"(?:{flags})[ =](\S+)\s", rest) for flags in ("--config-dir|-cd", "--config-name|-cn")
        )
        app = Application(folder and folder[1], name and name[1])
        overrides = re.sub(r"(?:--config-dir|-cd|--config-name|-cn)[ =]\S+\s|(?<!\S)-\S+\s", "", rest)
        os.environ["COMP_LINE"] = f"trainkit {overrides}"
    sys.argv[0] = "trainkit"  # Hydra registers the completion under this name
    app.hydra.shell_completion(app.config_name, list(request))
    return 0
