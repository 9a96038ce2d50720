"""Tries things out before step 1. A dry run fires only `prepare_batch`, and leaves no trace."""

import itertools
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from trainkit.data.loaders import Loader
from trainkit.data.order import BatchPartition
from trainkit.data.split import Split
from trainkit.engine import compilation, devices, flops
from trainkit.engine.averages import step_values
from trainkit.engine.evaluator import Evaluator
from trainkit.engine.events import Events
from trainkit.engine.hook_set import HookSet
from trainkit.engine.learner import Learner
from trainkit.engine.memory import Footprint, MemoryPlan, longest_sample
from trainkit.engine.progress import Progress
from trainkit.engine.recomputation import around_second_runs, recompute_activations
from trainkit.engine.results import StepResult, read_in_place
from trainkit.engine.settings import Settings
from trainkit.engine.undo import constant_parameters, undoing_changes
from trainkit.foundations import cores, dtensors, terminal
from trainkit.foundations.errors import TrainingError, UsageError, listing, suggest
from trainkit.foundations.group import Group
from trainkit.foundations.out_of_memory import is_out_of_memory
from trainkit.foundations.seeds import has_drawn_since_seeding
from trainkit.runs.monitor import TRAINING_LOSS, Monitor

_ASK_CHECK = "`trainkit check` with the same overrides says what would fit."
_STEPS_WORTH_COUNTING = 100  # counting FLOPs takes about one step
_STEPS_ON_A_GPU = 20  # where short runs are made just to see the MFU
_ROOM_FOR_OPTIMIZER_AND_DDP = 3  # times the size of the parameters


@dataclass(kw_only=True)
class SanityCheck:
    settings: Settings
    group: Group
    progress: Progress
    events: Events
    hooks: HookSet
    splits: Mapping[str, object]
    loaders: Mapping[str, Loader]
    learner: Learner
    evaluator: Evaluator
    work: flops.Work | None = None
    """What a step computes, once that has been counted."""

    def run(self) -> Monitor:
        """Find every mistake that can be found without training, and settle what is `auto`. Collective."""
        for loader in self.loaders.values():
            loader.check()
        self._point_out_eval_modes()
        self._choose_layout()
        with self._refusing_what_is_not_deterministic():
            self._plan_memory()
            self.progress.divide_batches(self._choose_micro_batch_size())
            if self.settings.deterministic and self.learner.device.type != "cpu":
                self._try_step(self._samples_in_a_pass())
        partition = BatchPartition(0, self.group.size, self.progress.micro_batch_size)
        passes = partition.rounds(self.evaluator.global_batch_size) + bool(self.progress.partition().micro_batch_tokens)
        compilation.check(self.settings, self.learner.device, passes)
        if self.settings.sync_bn and self.group.size > 1:
            self._check_sync_bn()
        if self.progress.evaluates_in_shares is None and self.evaluator.share < self.evaluator.batch_size:
            self.progress.divide_evaluation(not self.group.all_reduce_max([self._scores_depend_on_the_batch()])[0])
        self.work = self._count_work()
        return self._choose_monitor()

    @contextmanager
    def dry_run(self, *events: str) -> Iterator[None]:
        """Afterwards the model, the task and the hooks are as they were. `events` fire besides `prepare_batch`."""
        preparing = self.hooks.among(self.events.owners("prepare_batch")).values()
        changeable = [self.learner.model, self.learner.task, self.progress, self.events.current]
        constants = constant_parameters(self.learner.model)
        with undoing_changes(changeable, preparing, constants), self.events.only("prepare_batch", *events):
            self.events.current.is_dry = True  # undone with the rest
            yield

    def _try_step(self, samples: int, longest: bool = False) -> StepResult:
        loader = self.loaders["train"]
        part = loader.longest(samples) if longest else loader.preview(self.progress.step, samples)
        with self.dry_run():
            return self.learner.step([part], len(part.indices))

    def _point_out_eval_modes(self) -> None:
        """A pretrained model inside the user's own is in eval mode without anyone having meant that."""
        suspects = [
            name
            for name, module in self.learner.modes.kept_in_eval().items()
            if list(module.children()) and any(parameter.requires_grad for parameter in module.parameters())
        ]
        if suspects:
            terminal.warn(
                f"{listing(suspects, most=3)} came in eval mode, and will train without dropout or BatchNorm updates. "
                "If that is not meant, call .train() on it when you build it."
            )

    def _choose_layout(self) -> None:
        """Put convolutions in channels-last, which is faster, unless the model's code cannot take it."""
        model = self.learner.model
        wanted = self.settings.channels_last
        has_convolutions = any(isinstance(module, nn.Conv2d) for module in model.modules())
        if not wanted or not has_convolutions or self.learner.parallel.is_sharded:
            return
        if wanted == "auto" and self.learner.device.type not in ("cpu", "cuda"):
            return
        self.learner.set_layout(channels_last=True)
        if wanted == "auto" and getattr(model, "channels_last", None) is not True:
            try:
                self._try_step(2)
            except RuntimeError:  # usually `.view`; any other cause will come up again in step 1
                self.learner.set_layout(channels_last=False)

    def _plan_memory(self) -> None:
        """Choose by the estimate. On an accelerator, then try the worst micro-batch, and go lower until it fits."""
        settings, learner = self.settings, self.learner
        is_automatic = "auto" in (settings.micro_batch_tokens, settings.activation_checkpointing)
        longest = longest_sample(self.splits) if is_automatic or settings.micro_batch_tokens else None
        if longest is None:
            if isinstance(settings.micro_batch_tokens, int):
                raise UsageError("trainer.micro_batch_tokens is for text. Use trainer.micro_batch_size.")
            self.progress.plan_memory({})
            return
        footprint = Footprint.of(learner.model, settings, learner.precision, longest, self.group.size)
        machines = self.group.gather(cores.machine())
        own = devices.memory_of(learner.device, machines.count(cores.machine()))
        memory = available = min(self.group.gather(settings.memory_gb * 1e9 if settings.memory_gb else own))
        share = BatchPartition(0, self.group.size).largest_share(self.evaluator.global_batch_size)
        # A resumed run keeps its plan while that fits, since dropout and rounding see the micro-batch.
        stored = MemoryPlan(**self.progress.memory) if self.progress.memory else None
        if stored and stored.micro_batch_tokens and settings.micro_batch_tokens == "auto":
            memory = min(memory, footprint.peak(stored.micro_batch_tokens, stored.activation_checkpointing))
        plan = footprint.plan(settings, share, memory)
        can_try = is_automatic and learner.device.type != "cpu" and not learner.parallel.is_sharded
        while True:
            if plan.activation_checkpointing and settings.activation_checkpointing == "auto":
                recompute_activations(learner.model, settings.blocks, learner.device)
            samples = footprint.tokens_in_a_pass(settings, share, plan.micro_batch_tokens) // longest
            if not can_try or not self.group.all_reduce_max([not self._fits(samples, longest=True)])[0]:
                break
            smaller = footprint.plan(
                settings, share, footprint.peak(samples * longest // 2, plan.activation_checkpointing)
            )
            if smaller.estimated_bytes >= plan.estimated_bytes:
                raise TrainingError(f"A step on the longest sample does not fit in {learner.device}. {_ASK_CHECK}")
            plan = smaller
        if plan.estimated_bytes > available and not can_try:
            needed, present = terminal.size(plan.estimated_bytes), terminal.size(available)
            terminal.warn(f"Training needs about {needed} of memory, and there are {present}. {_ASK_CHECK}")
        if stored and stored.micro_batch_tokens != plan.micro_batch_tokens:
            terminal.say(
                "The micro-batches differ from those until now, so the run will not match bit for bit.", "yellow"
            )
        self.progress.plan_memory(plan._asdict())

    def _choose_micro_batch_size(self) -> int | None:
        """For `auto`, halve until a step fits on every rank."""
        wanted = self.settings.micro_batch_size
        if wanted != "auto":
            return wanted
        # A resumed run starts from the size that it had: BatchNorm and dropout see the micro-batch.
        whole_share = BatchPartition(0, self.group.size).largest_share(self.evaluator.global_batch_size)
        size = self.progress.micro_batch_size or whole_share
        while self.group.all_reduce_max([not self._fits(size)])[0]:
            if size == 1:
                raise TrainingError(
                    f"Not even one sample fits in the memory of {self.learner.device}. Use a smaller model or input."
                )
            size = math.ceil(size / 2)
        return size

    def _fits(self, samples: int, longest: bool = False) -> bool:
        parameters = [p for one in self.learner.optimizations for p in one.parameters() if p.requires_grad]
        reserved = _ROOM_FOR_OPTIMIZER_AND_DDP * sum(parameter.nbytes for parameter in parameters)
        try:
            _ballast = torch.empty(reserved, dtype=torch.uint8, device=self.learner.device)
            self._try_step(samples, longest)
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            return False
        return True

    def _samples_in_a_pass(self) -> int:
        """As many as surely fit, however long they are."""
        samples = BatchPartition(0, self.group.size).largest_share(self.evaluator.global_batch_size)
        if tokens := self.progress.partition().micro_batch_tokens:
            samples = min(samples, max(tokens // (longest_sample(self.splits) or tokens), 1))
        return min(samples, self.progress.micro_batch_size or samples)

    @contextmanager
    def _refusing_what_is_not_deterministic(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            operation, found, _ = str(error).partition(" does not have a deterministic implementation")
            if not found:
                raise
            raise UsageError(
                f"trainer.deterministic: a step needs {operation}, which torch cannot run deterministically on "
                f"{self.learner.device.type}. Turn it off, choose another model, or use trainer.device=cpu."
            ) from None

    def _count_work(self) -> flops.Work | None:
        """From one micro-batch. What activation checkpointing computes again is left out, as MFU has it."""
        learner = self.learner
        is_too_short = self.progress.total_steps < (
            _STEPS_WORTH_COUNTING if learner.device.type == "cpu" else _STEPS_ON_A_GPU
        )
        steps_differ = any(one.update.every > 1 for one in learner.optimizations)
        if is_too_short or steps_differ or self.progress.finished:
            return None
        part, counter = (
            self.loaders["train"].preview(self.progress.step, self._samples_in_a_pass()),
            flops.FlopCounter(),
        )
        try:
            uncompiled = torch.compiler.set_stance("force_eager")
            with uncompiled, self.dry_run(), around_second_runs(learner.model, counter.paused), counter:
                learner.step([part], len(part.indices))
        except Exception:  # a compiled step may need less memory; any other cause will come up again in step 1
            if learner.parallel.is_sharded:  # whose ranks are now out of step
                raise
            return None
        samples, split = float(len(part.indices)), self.splits["train"]
        if isinstance(split, Split) and (lengths := split.token_counts()) is not None:
            samples = float(lengths[part.indices].sum() / lengths.mean())
        peak = flops.peak_of(devices.describe(learner.device), learner.precision, self.settings.tf32)
        return flops.Work(counter.total / samples, peak and peak * self.group.size) if counter.total else None

    def _check_sync_bn(self) -> None:
        """SyncBatchNorm waits for every rank in every forward pass."""
        last_rank = BatchPartition(self.group.size - 1, self.group.size, self.progress.micro_batch_size)
        for steps_done in 0, self.progress.steps_per_epoch - 1:
            size = self.loaders["train"].batch_size(steps_done)
            if len(last_rank.spans(size)) < last_rank.rounds(size):
                raise UsageError(
                    f"trainer.sync_bn needs samples on every rank in each pass, and a batch of {size} leaves one "
                    "without. Set data.drop_last=true, or a larger batch or micro-batch."
                )

    def _scores_depend_on_the_batch(self) -> bool:
        """As they do with noise, or with a loss over the whole batch. Smaller batches would then change them."""
        loader = self.loaders.get("val") or self.loaders.get("test")
        if loader is None:
            return False
        half = math.ceil(self.evaluator.share / 2)
        scores = []
        for batch_size in 2 * half, half:
            with self.dry_run():
                self._fill_zero_parameters()
                batches = itertools.islice(loader.batches_alone(batch_size), 2 * half // batch_size)
                scores.append(self.evaluator.try_batches(loader, batches, {"val": self.learner.model})["val"].scalars)
                if has_drawn_since_seeding(self.learner.device):
                    return True
        whole, halved = scores
        tolerance = 1e-5 if self.evaluator.precision == "fp32" and self.learner.device.type == "cpu" else 1e-3
        return whole.keys() != halved.keys() or not np.allclose(
            list(whole.values()), [halved[name] for name in whole], rtol=tolerance, atol=0, equal_nan=True
        )

    @torch.no_grad()
    def _fill_zero_parameters(self) -> None:
        """A layer that starts at zero would hide what the trained model's scores depend on."""
        generator = torch.Generator().manual_seed(0)
        constants = constant_parameters(self.learner.model)
        parameters = (*self.learner.model.parameters(), *self.learner.task.parameters())
        for parameter in (dtensors.local(one) for one in parameters if one not in constants):
            if parameter.is_floating_point() and not parameter.any():
                parameter.copy_(0.1 * torch.randn(parameter.shape, generator=generator))

    def _choose_monitor(self) -> Monitor:
        settings = self.settings
        task = self.learner.task
        known = {"train/loss", TRAINING_LOSS, *self._validation_names()}
        known |= {name for hook in self.hooks.values() for name in hook.logs}
        metric = settings.monitor_metric or task.monitor
        if metric.startswith("train/") and metric not in known:
            known |= self._training_names()
        if metric in known:
            return Monitor.of_task(task, metric, settings.monitor_mode)
        if settings.monitor_metric or settings.monitor_mode:
            raise UsageError(f"monitor.metric: nothing is logged as {metric}. {suggest(metric, known)}")
        reason = f"Validation gives no {metric}" if "val" in self.loaders else "There is no validation data"
        terminal.say(f"{reason}, so the monitor follows the epoch's mean training loss ({TRAINING_LOSS}).")
        return Monitor(TRAINING_LOSS, "min")

    def _validation_names(self) -> list[str]:
        """Run one batch, to learn which metrics exist."""
        if "val" not in self.loaders:
            return []
        with self.dry_run():
            live = {"val": self.learner.model}
            result = self.evaluator.try_first_batch(self.loaders["val"], live, self.settings.eval_save)["val"]
        return [f"{split}/{name}" for split in self.learner.evaluated_models("val") for name in result.scalars]

    def _training_names(self) -> set[str]:
        result = self._try_step(2)
        read_in_place([result])
        statistics = [name for update in result.updates for part in update.parts for name in part.statistics]
        return {f"train/{name}" for name in (*step_values(result), *statistics)}  # also those undefined on two samples
