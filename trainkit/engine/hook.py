"""`Hook`: the events of a run. It is the only part of the engine that knows the trainer."""

from trainkit.engine.hook_set import Listener
from trainkit.engine.trainer import Trainer


class Hook(Listener):
    """Override the events that you need. Each is called on every rank, in the order in which they are listed here.

    Keep state in `state_dict` and `load_state_dict`, as tensors and plain values. Checkpoints hold rank 0's.
    """

    def setup(self, trainer: Trainer) -> None:
        """Called once the model and optimizer exist, before any state is loaded. There is no run folder yet."""

    def before_train(self, trainer: Trainer) -> None:
        """Called at the start and at each resume, after the state is loaded."""

    def before_epoch(self, trainer: Trainer) -> None:
        """Before an epoch's first step. A resume in mid-epoch does not repeat it."""

    def before_step(self, trainer: Trainer) -> None:
        """The learning rates are set, and `trainer.indices` holds this rank's samples."""

    def prepare_batch(self, trainer: Trainer) -> None:
        """May replace `trainer.batch`, which is on the device. `trainer.split` says which split it is from.

        Before step 1, trainkit tries a few batches and then undoes them. These dry runs call this event and no
        other, so a hook that defines it gets `before_train` earlier than other hooks do. Afterwards, the hook's
        attributes and state are put back, but files and global variables are not. `eval`, `check` and `find-lr` call
        it too, with a temporary `run_dir`. `predict` and exports do not.
        """

    def after_backward(self, trainer: Trainer) -> None:
        """The gradients are those of the global batch, unscaled and not yet clipped. Called once for each update."""

    def optimizer_step(self, trainer: Trainer) -> None:
        """Overriding this takes the place of `trainer.optimizer.step()`. Not called on a skipped step."""

    def after_step(self, trainer: Trainer) -> None:
        """`trainer.step` includes this step, and `trainer.skipped` says if its update was dropped."""

    def after_epoch(self, trainer: Trainer) -> None:
        """After the step that closes an epoch."""

    def before_eval(self, trainer: Trainer) -> None:
        """Called when an evaluation is due, with or without validation data. A resume may repeat it."""

    def after_eval_step(self, trainer: Trainer) -> None:
        """`trainer.record` holds a batch and its outputs. Ranks get different numbers of batches."""

    def after_eval(self, trainer: Trainer) -> None:
        """`trainer.metrics` holds the results, the same on every rank."""

    def on_log(self, trainer: Trainer) -> None:
        """`trainer.logged` holds the values that were just written to metrics.jsonl."""

    def after_checkpoint(self, trainer: Trainer) -> None:
        """The checkpoint is on disk."""

    def before_finish(self, trainer: Trainer) -> None:
        """The last chance to change the model before the final weights are saved. A resume may repeat it."""

    def after_train(self, trainer: Trainer) -> None:
        """The run has finished or stopped early, and everything is saved."""

    def close(self, trainer: Trainer) -> None:
        """Always follows `setup`, however the run ends."""

    def _overrides(self, event: str) -> bool:
        return getattr(getattr(self, event), "__func__", None) is not getattr(Hook, event)
