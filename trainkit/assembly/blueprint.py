"""A whole config, checked, from which the parts of a run are built."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn

from trainkit.assembly import earlier_data, probe_decay, probing
from trainkit.assembly.columns import refuse_unsuited_data
from trainkit.assembly.components import SHARED_OPTIONS, Component
from trainkit.assembly.init_from import init_from, init_task_from, seen_by
from trainkit.assembly.meta_init import built_on_meta
from trainkit.assembly.own_optimizer import yields_to_the_task
from trainkit.assembly.plain_keys import checked_settings
from trainkit.data.bundle import Data, Source
from trainkit.data.custom import with_input_shape
from trainkit.data.info import DataInfo
from trainkit.data.padding import padded_scores
from trainkit.data.split import Indices
from trainkit.engine import devices
from trainkit.engine.hook import Hook
from trainkit.engine.hook_set import DEFAULT_HOOKS
from trainkit.engine.modes import evaluating
from trainkit.engine.origin import Origin
from trainkit.engine.settings import Settings
from trainkit.engine.trainer import Trainer
from trainkit.foundations import env_vars, group, registry
from trainkit.foundations.arguments import signature_of
from trainkit.foundations.errors import UsageError
from trainkit.foundations.precision import Placement
from trainkit.foundations.seeds import Purpose, derive, seed_globals
from trainkit.models.probe import zero_untrained_rows
from trainkit.optim.groups import OptimizerRecipe
from trainkit.optim.schedule import Schedule
from trainkit.tasks.base import DEFAULT_UPDATE, Task

BeforeModel = Callable[["Blueprint", Data], None]
"""Called once the data is there, and before any weights are loaded."""


class Blueprint:
    """Sections are checked when first needed, so `predict` never imports what only training uses."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        self.config, self.settings = config, checked_settings(config)
        self._placement: Placement | None = None
        """Known once a trainer is being built."""
        registry.import_modules(config.get("imports", ()))

    def trainer(
        self,
        origin: Origin,
        run_dir: Path | None,
        stored: DataInfo | None = None,
        stored_model: Callable[[], Any] | None = None,
        before_model: BeforeModel | None = None,
        fix_length: Callable[[], None] | None = None,
    ) -> Trainer:
        """`stored` comes from the checkpoint that will be loaded, which makes pretrained weights needless.

        `stored_model` reads the model's state from it. `fix_length` may change the config's steps and warm-up, once
        all else is built. Collective.
        """
        # Every section is checked before the data, which may take long, is touched.
        self._placement = self.placement()
        optimizer = self._recipes("optimizer", OptimizerRecipe)
        schedule = self._recipes("schedule", Schedule)
        model, hooks = self._component("model"), self.hooks()
        refuse_unsuited_data(self._component("task"), self._component("data"))
        if self.config.get("probe"):
            probing.refuse_idle_keys(self.config, self._component("data"))

        data = self._data_to_continue(stored) if stored else self.data()
        if data.train is None:
            raise UsageError("There are no training samples. Check data.root, or with data=custom, data.train.")
        if (
            data.info.input_shape is None
            and data.info.preprocessing is None
            and any(map(model.lacks, ("input_shape", "in_channels")))
        ):
            data.info = (
                dataclasses.replace(data.info, input_shape=stored.input_shape) if stored else with_input_shape(data)
            )
        data.info = dataclasses.replace(data.info, base_model=stored.base_model if stored else None)
        if before_model:
            before_model(self, data)
        built, start = self._model_to_train(data.info, restoring=stored is not None)
        data.info = _with_base_of(built, data.info)
        named: dict[str, Hook | None] = {name: hook.build(data.info.facts()) for name, hook in hooks.items()}
        task = self.task(data.info, for_training=True)
        init_task_from(task, start, self.config["task"]["_target_"])
        if self.config.get("probe"):
            state = stored_model() if stored and stored_model else None
            section = env_vars.filled(self.config["data"])
            built, data = probing.probed(built, task, data, Settings(**self.settings), section, state)
            if probing.has_automatic_decay(self.config) and not state:
                probing.regularise(
                    built, data, Settings(**self.settings), self._without_rules(), schedule[DEFAULT_UPDATE]
                )
        if fix_length:
            fix_length()
            self.settings, schedule = checked_settings(self.config), self._recipes("schedule", Schedule)
        is_the_tasks = task.own_optimizer(built) is not None and yields_to_the_task(self.config)
        trainer = Trainer(
            built,
            data,
            task=task,
            optimizer=None if is_the_tasks else optimizer,
            schedule=None if is_the_tasks else schedule,
            hooks=named | {name: None for name in DEFAULT_HOOKS if name not in named},
            run_dir=run_dir,
            **self.settings,
        )
        trainer.session.origin = origin
        return trainer

    def data(self, saved_info: DataInfo | None = None, continued: DataInfo | None = None) -> Data:
        """`saved_info` is a trained model's class map and preprocessing, which the data must then follow. Collective.

        `continued` is that of a run which goes on. It keeps its classes, its framing and its tokenizer.
        """
        model, source = self._component("model"), self._component("data")
        seen = self._seen(saved_info, continued)
        facts: dict[str, Any] = {"saved_info": saved_info, "continued": continued, "seen": seen}
        if source.lacks("expected_input") and not saved_info and any(map(model.options.get, ("pretrained", "weights"))):
            facts["expected_input"] = getattr(model.target, "expected_input", lambda **_: None)(**model.options)
        if source.lacks("expected_text") and not saved_info:
            text = continued and continued.text
            facts["expected_text"] = text or getattr(model.target, "expected_text", lambda **_: None)(**model.options)
        self._seed(1)
        built = source.build(facts)
        data = built.load_on(group.join()) if isinstance(built, Source) else built
        _expect(data, Data, "data", "trainkit.Data (for a Dataset, use data=custom)")
        data = dataclasses.replace(data, **source.shared)
        return data if saved_info else earlier_data.with_record(data, seen)

    def model(self, info: DataInfo, restoring: bool) -> nn.Module:
        model = self._unchecked_model(info, restoring)
        if hasattr(self.target("model"), "expected_input") and info.input_shape:  # it was designed for other sizes
            _check_input_size(model, info.input_shape, info.preprocessing and info.preprocessing.pad_multiple)
        return model

    def starting_model(self, info: DataInfo) -> nn.Module:
        """As a new run's would be before its first step."""
        return self._loaded_model(info, restoring=False)[0]

    def model_on_meta(self, info: DataInfo) -> nn.Module:
        """With the shapes and types that training would give it, and no values."""
        self._placement = self.placement()
        with torch.device("meta"):
            return self._unchecked_model(info, restoring=False, meta_init=True)

    def task(self, info: DataInfo, for_training: bool = False) -> Task:
        self._seed(3)
        return _expect(
            self._component("task").build({**info.facts(), "for_training": for_training}), Task, "task", "trainkit.Task"
        )

    def placement(self) -> Placement:
        settings = Settings(**self.settings)
        device = devices.pick(settings.device)
        precision = devices.precision_on(device, settings.precision)
        return Placement(
            device, precision, precision if settings.eval_autocast else "fp32", settings.parallel == "fsdp"
        )

    def hooks(self) -> dict[str, Component]:
        sections = self.config.get("hooks", {}).items()
        return {
            name: Component.parse("hook", section, f"hooks.{name}") for name, section in sections if section is not None
        }

    def target(self, kind: str) -> Any:
        """The class or function that a section names."""
        return self._component(kind).target

    def _seen(self, saved_info: DataInfo | None, continued: DataInfo | None) -> Indices | None:
        """The hashes of what the model has been trained on, if that is known. Collective."""
        if saved_info:
            return saved_info.samples.seen() if saved_info.samples else None
        if continued:
            return continued.samples.never_scored() if continued.samples else None
        place = env_vars.filled(self.config.get("init_from"), "init_from")
        return group.join().on_main(lambda: seen_by(place)) if place else None

    def _model_to_train(self, info: DataInfo, restoring: bool) -> tuple[nn.Module, Any]:
        """With what the file of `init_from` holds. Under FSDP, only rank 0 loads any weights. Collective."""
        ranks = group.join()
        if self.settings.get("parallel") != "fsdp" or ranks.size == 1:
            return self._loaded_model(info, restoring)
        loaded: list[tuple[nn.Module, Any]] = []
        ranks.on_main(lambda: loaded.append(self._loaded_model(info, restoring)))
        base_model = ranks.from_main(_with_base_of(loaded[0][0], info).base_model if loaded else None)
        if loaded:
            return loaded[0]
        info = dataclasses.replace(info, base_model=base_model)
        return built_on_meta(lambda: self._unchecked_model(info, restoring=True, meta_init=True)), None

    def _loaded_model(self, info: DataInfo, restoring: bool) -> tuple[nn.Module, Any]:
        model = self.model(info, restoring)
        if self.config.get("probe"):
            zero_untrained_rows(model)
        if restoring or not self.config.get("init_from"):
            return model, None
        blank = functools.partial(self.model, restoring=True)
        place = env_vars.filled(self.config["init_from"], "init_from")
        return model, init_from(model, place, _with_base_of(model, info), blank, self.config["data"])

    def _unchecked_model(self, info: DataInfo, restoring: bool, meta_init: bool = False) -> nn.Module:
        self._seed(2)
        facts = {**info.facts(), "restoring": restoring}
        if not restoring:  # stored weights know their head, and their task may be code that nobody has trusted
            facts["task_head"] = getattr(self.target("task"), "model_head", None)
        if self._placement:
            facts["placement"] = self._placement
        if meta_init:
            facts["meta_init"] = True
        if info.base_model:
            facts["base_model"] = info.base_model
        built = self._component("model").build(facts)
        return _expect(built, nn.Module, "model", "torch.nn.Module")

    def _data_to_continue(self, stored: DataInfo) -> Data:
        """A run keeps the pixel range that it measured when it began, whatever the files would give now."""
        data = self.data(continued=stored)
        before, now = (info.preprocessing and info.preprocessing.pixel_range for info in (stored, data.info))
        is_measured = self.config["data"].get("pixel_range") == "auto" and isinstance(now, tuple)
        if before == now or not is_measured or not isinstance(before, tuple):
            return data
        pinned = Blueprint({**self.config, "data": {**self.config["data"], "pixel_range": list(before)}})
        return pinned.data(continued=stored)

    def _component(self, kind: str) -> Component:
        return Component.parse(kind, self._section(kind), kind)

    def _section(self, kind: str) -> Any:
        if kind == "optimizer" and probing.has_automatic_decay(self.config):
            return {**self.config[kind], "weight_decay": probe_decay.DECAY}
        return self.config.get(kind)

    def _without_rules(self) -> OptimizerRecipe:
        """The optimizer for another model, whose parameters `optimizer.groups` would not match."""
        optimizer = self._component("optimizer")
        return OptimizerRecipe(optimizer.target, **optimizer.arguments({}) | optimizer.shared | {"groups": {}})

    def _recipes(self, kind: str, recipe: Any) -> dict[str, Any]:
        """By update. `optimizers.NAME` holds only what differs from `optimizer`, and so for schedules."""
        components = {DEFAULT_UPDATE: self._component(kind)}
        for name, changes in (self.config.get(f"{kind}s") or {}).items():
            inherited = self._section(kind)
            if changes.get("_target_", inherited["_target_"]) != inherited["_target_"]:
                shared = signature_of(SHARED_OPTIONS[kind]).parameters
                inherited = {key: value for key, value in inherited.items() if key in shared}
            components[name] = Component.parse(kind, {**inherited, **changes}, f"{kind}s.{name}")
        return {name: recipe(one.target, **one.arguments({}) | one.shared) for name, one in components.items()}

    def _seed(self, part: int) -> None:
        """Each part has its own stream, so a model starts the same whatever the data drew."""
        seed_globals(derive(self.settings.get("seed", 0), Purpose.BUILD, part))


def _with_base_of(model: nn.Module, info: DataInfo) -> DataInfo:
    base = getattr(model, "base_model", None)  # in transformers' own models, that is a module
    return dataclasses.replace(info, base_model=base) if isinstance(base, dict) else info


def _expect(built: Any, kind: type, key: str, name: str) -> Any:
    if not isinstance(built, kind):
        raise UsageError(f"{key}._target_ must build a {name}, not {type(built).__name__}.")
    return built


def _check_input_size(model: nn.Module, shape: tuple[int, ...], pad_multiple: Any) -> None:
    try:
        with evaluating(model):
            padded_scores(model, torch.zeros(1, *shape), pad_multiple)
    except (RuntimeError, AssertionError, ValueError) as error:
        raise UsageError(
            f"This model cannot take inputs of {'×'.join(map(str, shape))}: {str(error).partition(chr(10))[0][:160]}\n"
            "Set data.image_size to a size that it takes, or choose another model."
        ) from None
