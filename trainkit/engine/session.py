"""What happens around the loop: setting up, restoring, the sanity check, taking the folder, and every way of ending."""

import copy
import dataclasses
import functools
import tempfile
import threading
import time
import traceback
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import nn

from trainkit.data.bundle import Data
from trainkit.data.loaders import Loader
from trainkit.data.split import Split
from trainkit.engine import backend_flags
from trainkit.engine.averages import TrainingAverages
from trainkit.engine.bottlenecks import Bottlenecks
from trainkit.engine.checkpointer import Checkpointer
from trainkit.engine.contents import Contents
from trainkit.engine.evaluator import Evaluator
from trainkit.engine.events import FUNCTIONS, Events
from trainkit.engine.hook_set import HookSet
from trainkit.engine.interface import Interface
from trainkit.engine.learner import Learner
from trainkit.engine.loop import Loop
from trainkit.engine.origin import Origin
from trainkit.engine.parallel import Parallel
from trainkit.engine.precomputed import Precomputed
from trainkit.engine.progress import Progress
from trainkit.engine.sanity_check import SanityCheck
from trainkit.engine.scoring import Scoring
from trainkit.engine.settings import Settings
from trainkit.engine.stopping import Stopping
from trainkit.engine.undo import are_equal
from trainkit.foundations import env_vars, out_of_memory, stacks, terminal
from trainkit.foundations.errors import Interrupted, PeerFailed, TrainingError, TrainkitError, UsageError
from trainkit.foundations.seeds import Purpose, derive, globals_preserved, seed_globals
from trainkit.foundations.stop_timer import after_a_stop_signal
from trainkit.foundations.watchdog import Watched
from trainkit.runs import environment
from trainkit.runs.claim import FolderClaim
from trainkit.runs.folder import RunFolder
from trainkit.runs.formats import Snapshots
from trainkit.runs.journal import Journal
from trainkit.runs.monitor import Monitor
from trainkit.runs.pause import PAUSED

_MOST_WARNINGS_KEPT = 50
_SECONDS_TO_STOP = 20  # launchers kill the ranks 30 s after a stop signal


@dataclass(kw_only=True)
class Session:
    settings: Settings
    data: Data
    parallel: Parallel
    progress: Progress
    events: Events
    hooks: HookSet
    loaders: Mapping[str, Loader]
    learner: Learner
    evaluator: Evaluator
    interface: Interface
    averages: TrainingAverages
    stopping: Stopping
    claim: FolderClaim

    def __post_init__(self) -> None:
        self.origin = Origin()
        self.monitor = Monitor(self.learner.task.monitor, "min")
        """Settled by the dry run."""
        self.checkpointer: Checkpointer | None = None
        self.sanity_check = SanityCheck(
            settings=self.settings,
            group=self.parallel.group,
            progress=self.progress,
            events=self.events,
            hooks=self.hooks,
            splits=self.data.splits(),
            loaders=self.loaders,
            learner=self.learner,
            evaluator=self.evaluator,
        )
        self.precomputed = Precomputed(self.data.splits(), self.loaders, self.learner, self.evaluator)
        self._journal: Journal | None = None
        self._warnings = terminal.Warnings()
        self._scratch_dir: Path | None = None
        self._is_open = False
        self._has_run = False

    @property
    def run_dir(self) -> Path:
        if self._scratch_dir:
            return self._scratch_dir
        if self.claim.folder is None:
            raise UsageError("The run folder does not exist before `before_train`.")
        return self.claim.folder.path

    def fit(self) -> None:
        started = time.time()
        watched = Watched(threading.get_ident(), lambda: self.progress.step, self._record_failure)
        with self._opened(), ExitStack() as stack:
            stack.enter_context(self.parallel.group.watchdog.watching(watched))
            self._warnings = stack.enter_context(terminal.collecting_warnings())
            stack.callback(self._close_files)
            hooks_open = stack.enter_context(ExitStack())
            with self._recording_the_end():
                hooks_open.enter_context(self.events.set_up([*self.hooks, FUNCTIONS]))
                self._has_run = True
                self.learner.start()
                contents = self._contents()
                if folder := self.claim.reopen(has_config=bool(self.origin.config)):
                    self.checkpointer = self._checkpointer(contents, folder)
                    self.checkpointer.restore()

                # The folder normally waits for the dry run, so that a mistake leaves nothing behind. But a hook
                # must not get `prepare_batch` before its `before_train`, which in turn needs the folder.
                early = self._hooks_that_prepare_for_batches()
                if not early:
                    self.monitor = self.sanity_check.run()
                stack.enter_context(self.stopping.watching_signals())
                stack.enter_context(after_a_stop_signal(_SECONDS_TO_STOP, self._record_late_stop))
                self._begin(contents)
                if early and not self.progress.finished:
                    self._fire_before_train(early)
                    self.monitor = self.sanity_check.run()
                self._train(contents, started, already_begun=early)
                self.parallel.group.serve()  # a last hook on rank 0 may still want the others' shards

    @contextmanager
    def dry_run(self) -> Iterator[None]:
        """Check, and then let the caller take steps. All hooks are set up, so their mistakes are found too."""
        events = ("prepare_batch", "optimizer_step")
        with self._in_a_scratch_folder(), self.events.set_up([*self.hooks, FUNCTIONS]):
            self.learner.start()
            self._fire_before_train(self.events.owners(*events))
            self.monitor = self.sanity_check.run()
            with self.events.only(*events):
                yield

    @contextmanager
    def preparing_batches(self, hook_states: Mapping[str, Any]) -> Iterator[None]:
        """For an evaluation outside a run. Hooks that prepare batches are set up as for one, and closed."""
        with self._in_a_scratch_folder(), self.events.temporarily():
            preparing = self.events.owners("prepare_batch")
            with self.events.set_up(preparing):
                self.hooks.load_state_dict(hook_states)
                self._fire_before_train(preparing)
                yield

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """For `Trainer.evaluate`, which may be called before, during or after `fit`."""
        with self._opened() if self._has_run else self.preparing_batches({}), self.learner.between_steps():
            yield
            self.parallel.group.serve()  # rank 0 may still be drawing

    def save_weights(self, name: str, model: nn.Module) -> None:
        if self.checkpointer is None or not self.claim.has_begun:
            raise UsageError("Weights cannot be saved before `before_train`: the run has no folder yet.")
        with self.learner.optimizer_modes.evaluating():
            self.checkpointer.save_weights(name, model)

    @contextmanager
    def _opened(self) -> Iterator[None]:
        """Leave the caller's generators and torch's settings as they were, and no loader worker behind."""
        with ExitStack() as stack:
            stack.enter_context(globals_preserved())
            stack.enter_context(backend_flags.configured(self.learner.device, self.settings))
            if not self._is_open:
                self._is_open = True
                stack.callback(setattr, self, "_is_open", False)
                for loader in self.loaders.values():
                    stack.callback(loader.close)
            yield

    @contextmanager
    def _in_a_scratch_folder(self) -> Iterator[None]:
        """`before_train` promises a `run_dir`, also where no run is kept."""
        with self._opened(), tempfile.TemporaryDirectory(prefix="trainkit-") as scratch:
            self._scratch_dir = Path(scratch)
            try:
                yield
            finally:
                self._scratch_dir = None

    def _hooks_that_prepare_for_batches(self) -> list[str]:
        preparing = self.events.owners("prepare_batch")
        return [owner for owner in self.events.owners("before_train") if owner in preparing]

    def _begin(self, contents: Contents) -> None:
        """Create the folder, or take it back to the checkpoint that the run continues from."""
        if self.claim.is_new:
            self.checkpointer = self._checkpointer(contents, self.claim.create(self.origin.default_dir))
        assert self.checkpointer is not None and self.claim.folder is not None
        group = self.parallel.group
        self._journal = Journal(self.claim.folder, group.rank == 0, self._about)
        machine = environment.describe(self.learner.device, group.size) if group.rank == 0 else None
        if not self.progress.finished:  # otherwise no code will train anything
            self.origin.sources.include(self._modules_in_use())
        self.claim.begin(self.progress.step, self.origin.config, self.origin.records, machine, self.origin.sources)
        self.checkpointer.rewind()
        self._journal.rewind(self.progress.row, self.progress.summary())
        if self.checkpointer.resumed_from and not self.progress.finished:
            terminal.say(f"Resuming from step {self.progress.step} ({self.checkpointer.resumed_from.name}).", "bold")

    def _modules_in_use(self) -> list[str]:
        """Those that define the run's parts. A trainer that was built in Python also depends on its script."""
        parts = [*self.learner.model.modules(), *self.learner.task.modules(), *self.hooks.values()]
        script = [] if self.origin.config else ["__main__"]
        return [*sorted({type(part).__module__ for part in parts}), *script]

    def _train(self, contents: Contents, started: float, already_begun: Collection[str]) -> None:
        if self.progress.finished:
            terminal.say(f"The run in {terminal.short_path(self.run_dir)} has already ended; nothing to train.")
            self._write_status(self._ending())
            return
        self._fire_before_train([owner for owner in self.events.owners("before_train") if owner not in already_begun])
        self._warnings.show()
        Snapshots().check(self.hooks.state_dict(), "hooks")
        if self.settings.time_limit:
            self.stopping.limit_time(self.settings.time_limit, started, str(self.run_dir))
        with self.learner.training():
            metrics_at_pause = self._loop(contents).run()
        if metrics_at_pause is not None:
            self._write_status(PAUSED, pause={"share": float(self.stopping.pause_at or 0), "metrics": metrics_at_pause})
            return
        self._write_status(self._ending())
        self.events.fire("after_train")

    @stacks.phase(stacks.SETTING_UP)
    def _fire_before_train(self, owners: Collection[str]) -> None:
        # The same on every rank and at every resume, so that what a hook draws here needs no saving.
        seed_globals(derive(self.settings.seed, Purpose.HOOKS, *b"before_train"), self.learner.device)
        at_risk = self.hooks.restored.intersection(owners, self._hooks_that_prepare_for_batches())
        restored = {name: copy.deepcopy(self.hooks[name].state_dict()) for name in at_risk}
        self.events.fire_for(owners, "before_train")
        for name, state in restored.items():
            if not are_equal(self.hooks[name].state_dict(), state):
                terminal.warn(
                    f"hooks.{name}: before_train has changed the state that was just restored, so the results are "
                    "not those of an unbroken run. Create that state in __init__ or setup."
                )

    @contextmanager
    def _recording_the_end(self) -> Iterator[None]:
        try:
            yield
        except Interrupted:
            self._write_status("interrupted")
            raise
        except Exception as error:
            first = self.parallel.group.first_failure(error)
            self._record_failure(first)
            if first is error:
                raise
            raise first from None

    def _record_failure(self, error: BaseException) -> None:
        """On the rank that failed too: rank 0 may be stuck, or be killed before it learns of the failure."""
        group = self.parallel.group
        if not self.claim.has_begun or self._journal is None:
            return
        if isinstance(error, UsageError) and self.claim.is_new and self.progress.step == 0:
            self.claim.discard()  # a mistake that only the first step could show
            return
        failed_here = not isinstance(error, PeerFailed)
        if failed_here:
            details = (
                f"Error: {error}" if isinstance(error, TrainkitError) else "".join(traceback.format_exception(error))
            )
            terminal.record(f"[rank {group.rank}] {details}" if group.size > 1 else details)
        if failed_here or group.rank == 0:
            shown = out_of_memory.explained(error) if failed_here else error
            reason = str(shown) if isinstance(shown, TrainkitError) else f"{type(error).__name__}: {error}"
            with suppress(OSError):  # the failure may be a full disk
                self._journal.write_summary("failed", self.progress.summary() | {"reason": env_vars.masked(reason)})

    def _record_late_stop(self) -> None:
        """Before a launcher kills the run. If it saves after all, that status replaces this one."""
        if self.claim.folder and self.claim.folder.summary().get("status") == "running":
            self._record_failure(
                TrainingError(f"The run was told to stop, and had not saved {_SECONDS_TO_STOP} s later.")
            )

    def _write_status(self, status: str, **details: Any) -> None:
        if self.parallel.group.rank == 0 and self._journal is not None and self.claim.has_begun:
            self._journal.write_summary(status, self.progress.summary() | details)

    def _ending(self) -> str:
        return "early_stopped" if self.progress.stop_reason else "finished"

    def _about(self) -> dict[str, Any]:
        return {
            "monitor": dataclasses.asdict(self.monitor),
            "digests": self._digests,
            "warnings": self._warnings.messages[:_MOST_WARNINGS_KEPT],
            "config": self.origin.config,  # JSON reads much faster than YAML, which `compare` needs
        }

    @functools.cached_property
    def _digests(self) -> dict[str, str]:
        """By which `compare` knows whether runs were scored on the same samples."""
        scored = {"val": self.data.val, "test": self.data.test}
        digests = {name: split.digest() for name, split in scored.items() if isinstance(split, Split)}
        return digests | ({"all": self.data.info.fingerprint} if self.data.info.fingerprint else {})

    def _close_files(self) -> None:
        for part in self.checkpointer, self._journal:
            if part is not None:
                part.close()
        self.claim.release()

    def _contents(self) -> Contents:
        parts = {
            **self.learner.stateful_parts(),
            "hooks": self.hooks,
            "scalars": self.averages,
            "feed": self.loaders["train"],
            "progress": self.progress,
            **({"precomputed": self.precomputed} if self.precomputed.is_wanted else {}),
        }
        return Contents(
            origin=self.origin,
            settings=self.settings,
            data=self.data,
            parallel=self.parallel,
            progress=self.progress,
            events=self.events,
            hooks=self.hooks,
            learner=self.learner,
            evaluator=self.evaluator,
            interface=self.interface,
            parts=parts,
        )

    def _checkpointer(self, contents: Contents, folder: RunFolder) -> Checkpointer:
        return Checkpointer(contents, folder, self.parallel.group, self.settings.checkpoint_keep, self.origin.read)

    def _loop(self, contents: Contents) -> Loop:
        assert self.checkpointer is not None and self._journal is not None
        return Loop(
            settings=self.settings,
            group=self.parallel.group,
            progress=self.progress,
            events=self.events,
            loaders=self.loaders,
            learner=self.learner,
            evaluator=self.evaluator,
            interface=self.interface,
            averages=self.averages,
            monitor=self.monitor,
            hooks_that_log_the_monitor=[name for name, hook in self.hooks.items() if self.monitor.metric in hook.logs],
            bottlenecks=Bottlenecks(self.parallel.group, self.parallel.waits),
            work=self.sanity_check.work,
            stopping=self.stopping,
            checkpointer=self.checkpointer,
            journal=self._journal,
            precomputed=self.precomputed,
            scoring=Scoring(
                data=self.data,
                loaders=self.loaders,
                progress=self.progress,
                learner=self.learner,
                evaluator=self.evaluator,
                hooks=self.hooks,
                monitor=self.monitor,
                checkpointer=self.checkpointer,
                contents=contents,
                journal=self._journal,
            ),
        )
