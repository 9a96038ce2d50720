"""The Hydra application: its search path, composition, and the conversion to a `Job`."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from hydra import version
from hydra._internal.callbacks import Callbacks
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.hydra import Hydra
from hydra._internal.sources_registry import SourcesRegistry
from hydra._internal.utils import create_config_search_path
from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import run_job
from hydra.errors import HydraException
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import OmegaConfBaseException

from trainkit.config import completing, env_reads, key_reads, messages, own_keys, references
from trainkit.config.job import Job
from trainkit.config.overrides import parse
from trainkit.config.reference_record import to_record
from trainkit.config.source import UserSource
from trainkit.foundations import config_limits, import_path, terminal
from trainkit.foundations.errors import UsageError
from trainkit.foundations.paths import local_path
from trainkit.runs.folder import COMPOSED_RECORD, REFERENCES_RECORD, RunFolder

T = TypeVar("T")
_PACKAGE = Path(__file__).parent.parent
# Inside the package once installed; beside it in a checkout.
BUILT_IN_CONFIGS = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"
_PROJECT_CONFIG = Path("conf/config.yaml")


def is_in_a_project() -> bool:
    return _PROJECT_CONFIG.is_file() and not _PROJECT_CONFIG.parent.samefile(BUILT_IN_CONFIGS)


class Application:
    """Methods take overrides that `overrides.normalise` has prepared."""

    def __init__(self, config_dir: str | Path | None = None, config_name: str | None = None) -> None:
        if config_name and config_dir is None and local_path(config_name, "--config-name").is_file():
            config_dir, config_name = Path(config_name).parent, Path(config_name).name
        self.config_dir = None if config_dir is None else local_path(config_dir, "--config-dir").absolute()
        self.config_name = config_name or "config"
        if self.config_dir and not self.config_dir.is_dir():
            raise UsageError(f"--config-dir: there is no folder {self.config_dir}.")
        version.setbase("1.3")
        SourcesRegistry.instance().register(UserSource)
        # Earlier entries win, and Hydra's own --config-dir would come last.
        search_path = create_config_search_path(None)
        search_path.prepend("trainkit", str(BUILT_IN_CONFIGS))
        if self.config_dir:
            search_path.prepend("main", f"user://{self.config_dir}")
        self.hydra = Hydra("trainkit", ConfigLoaderImpl(search_path))

    @property
    def flags(self) -> list[str]:
        """What a command needs, besides overrides, to compose the same config."""
        flags = ["--config-dir", str(self.config_dir)] if self.config_dir else []
        return flags + (["--config-name", self.config_name] if self.config_name != "config" else [])

    @staticmethod
    def for_new_runs(config_dir: str | Path | None, config_name: str | None) -> "Application":
        """Where neither is given, a project's own `conf/config.yaml` is used."""
        if config_dir is not None or config_name is not None or not is_in_a_project():
            return Application(config_dir, config_name)
        terminal.say(f"Config: {_PROJECT_CONFIG}. For trainkit's own defaults, add --config-name base.")
        return Application(_PROJECT_CONFIG.parent)

    def compose(self, overrides: Sequence[str], mode: RunMode = RunMode.RUN, name: str | None = None) -> DictConfig:
        parse(overrides)  # names the one that is malformed
        with self.explaining(overrides, name):
            config = self.hydra.compose_config(name or self.config_name, list(overrides), mode)
        if "trainer" not in config or "run" not in config:
            raise UsageError(
                f"{self.config_name} is not a whole config. To build on trainkit's, start the file with\n"
                "defaults: [base, _self_]"
            )
        if config.hydra.run.dir != "." or config.hydra.job.chdir or config.hydra.output_subdir != ".hydra":
            raise UsageError("trainkit makes the run's folder and stays in this one. Use run.dir, not hydra.run.dir.")
        config.hydra.output_subdir = None  # or Hydra would write it to the working directory
        return config

    def job(self, overrides: Sequence[str]) -> Job:
        job = self.unchecked_job(overrides)
        self.refuse_unused_keys([job])
        return job

    def unchecked_job(self, overrides: Sequence[str], name: str | None = None) -> Job:
        """It may have keys of the user's own that nothing uses."""
        with self.explaining(overrides, name):
            return to_job(self.compose(overrides, name=name))

    def refuse_unused_keys(self, jobs: Sequence[Job]) -> None:
        """`jobs` are one run, or the trials of a sweep."""
        if own_keys.unused_by_all(jobs):
            choices = {tuple(self._choices(job.overrides)) for job in jobs}
            own_keys.refuse_unused(jobs, excused=set().union(*map(self._keys_used_in_files, choices)))

    def _keys_used_in_files(self, choices: Sequence[str]) -> set[str]:
        """As the files have it, before the command sets any value."""
        config: Any = OmegaConf.to_container(self.compose(choices))
        del config["hydra"]
        if self.config_dir and RunFolder(self.config_dir).is_run():  # its values are resolved already
            return set(key_reads.own_values(config))
        return key_reads.mentioned(references.found_in(config))

    def _choices(self, overrides: Sequence[str]) -> list[str]:
        return [override for override in overrides if self.is_group(override.lstrip("+~").partition("=")[0])]

    def run(self, config: DictConfig, work: Callable[[Job], T]) -> T:
        """Run `work` as a Hydra job, so that callbacks and `hydra.job.env_set` apply."""
        with self.explaining():
            job = to_job(config)
        self.refuse_unused_keys([job])
        if config.hydra.callbacks:  # the user's own code
            import_path.admit_working_directory()
        callbacks = Callbacks(config)
        callbacks.on_run_start(config=config, config_name=self.config_name)
        context = HydraContext(self.hydra.config_loader, callbacks)
        result = run_job(lambda _: work(job), config, "hydra.run.dir", None, context, configure_logging=False)
        callbacks.on_run_end(config=config, config_name=self.config_name, job_return=result)
        if isinstance(result._return_value, Exception):  # `return_value` would print a line of its own first
            raise result._return_value
        return result.return_value

    def show(self, overrides: Sequence[str], what: str, package: str | None, resolve: bool) -> str:
        """The text of `--cfg`."""
        config = self.compose(overrides)
        with self.explaining():
            HydraConfig.instance().set_config(config)
            OmegaConf.set_readonly(config.hydra, None)
            _complete(config, config.hydra)
            shown = self.hydra.get_sanitized_cfg(config, what)
            if package not in (None, "_global_"):
                shown = OmegaConf.select(shown, str(package))
                if shown is None:
                    raise UsageError(f"--package: there is no {package} in the config.")
            return OmegaConf.to_yaml(shown, resolve=resolve) if OmegaConf.is_config(shown) else f"{shown}\n"

    def groups(self) -> dict[str, list[str]]:
        names = [name for name in self.hydra.list_all_config_groups() if not name.startswith(("hydra", "shared", "."))]
        return {name: self.hydra.config_loader.get_group_options(name) for name in names}

    def is_group(self, key: str) -> bool:
        return key in self.hydra.config_loader.list_groups("") or key.startswith("hydra/")

    @contextmanager
    def explaining(self, overrides: Sequence[str] = (), name: str | None = None) -> Iterator[None]:
        def known_keys() -> list[str]:
            config = self.hydra.compose_config(name or self.config_name, self._choices(overrides), RunMode.MULTIRUN)
            return [*_keys(OmegaConf.to_container(config)), "experiment", "search"]

        try:
            yield
        except (HydraException, OmegaConfBaseException) as error:
            raise messages.explain(error, known_keys, self.groups(), self.config_dir) from None
        except RecursionError:
            raise UsageError("The config includes itself, or is nested too deeply. Check its defaults lists.") from None
        except ValueError as error:  # from a malformed defaults list
            raise UsageError(f"Cannot compose the config: {error}") from None


def to_job(config: DictConfig) -> Job:
    """`config` is either fully composed, or the one that Hydra hands to a running job."""
    if "hydra" in config:
        HydraConfig.instance().set_config(config)
    hydra_node: Any = HydraConfig.get()
    task_config = copy.deepcopy(config)
    with open_dict(task_config):
        task_config.pop("hydra", None)
    _complete(task_config, hydra_node)
    unresolved: Any = OmegaConf.to_container(task_config)
    references.check_expansion(unresolved)
    plain: Any = OmegaConf.to_container(task_config, resolve=True, throw_on_missing=True)
    config_limits.check_config(plain, "The composed config")  # or the run could not read it back
    plain = env_reads.with_references(task_config, plain)
    completing.anchor_paths(plain)
    completing.record_workdir(plain)
    records = {
        COMPOSED_RECORD: OmegaConf.to_yaml(task_config),
        ".hydra/hydra.yaml": OmegaConf.to_yaml(HydraConfig.instance().cfg),
        ".hydra/overrides.yaml": OmegaConf.to_yaml(hydra_node.overrides.task),
        REFERENCES_RECORD: to_record(references.found_in(unresolved)),
    }
    return Job(plain, records, _task_overrides(hydra_node), unread_keys=key_reads.unread(task_config, hydra_node))


def _complete(config: DictConfig, hydra_node: Any) -> None:
    overridden = {override.lstrip("+").partition("=")[0] for override in _task_overrides(hydra_node)}
    if not isinstance(config.trainer, DictConfig) or not isinstance(config.run, DictConfig):
        raise UsageError("trainer and run are sections. Set their keys, as in trainer.epochs=5.")
    with open_dict(config):
        completing.apply_only_with(config, hydra_node.runtime.choices, overridden)
        completing.settle_length(config.trainer, overridden)
        completing.settle_evaluations(config.get("eval"), overridden)
        if OmegaConf.is_missing(config.run, "name") or not OmegaConf.is_interpolation(config.run, "name"):
            config.run.name = str(config.run.get("name") or completing.default_name(hydra_node.runtime.choices))


def _task_overrides(hydra_node: Any) -> list[str]:
    return list(OmegaConf.to_container(hydra_node.overrides.task, resolve=False))  # type: ignore[arg-type]


def _keys(node: Any, prefix: str = "") -> Iterator[str]:
    for name, value in node.items() if isinstance(node, dict) else ():
        if f"{prefix}{name}" != "hydra":
            yield f"{prefix}{name}"
            yield from _keys(value, f"{prefix}{name}.")
