"""What each config key is to a stored run. Resume, sweeps, `compare` and trust all read it here."""

from enum import Flag, auto


class Role(Flag):
    """A key without a role is free to change: a resumed run applies the new value, and says so."""

    FREE = 0
    FIXED = auto()
    """Part of what the run is. Another value needs another run."""
    LENGTH = auto()
    """Changing it extends a run that has ended."""
    MACHINERY = auto()
    """Says where or on what the run goes. Configs that differ only here are one experiment."""
    PLACE = auto()
    """Says where results are kept. It is never shown as a change or a difference."""
    PATH = auto()
    """Typed as text, and stored so that it works from any directory."""
    URL = auto()
    """A path that may also be a URL."""
    STRUCTURE = auto()
    """A path that may also be a list or a component."""
    OUTSIDE = auto()
    """Runs code or writes outside the run's folder, so a stored value is followed only with `--trust`."""


# A section's roles hold for every key in it.
_ROLES = {
    "seed": Role.FIXED,
    "imports": Role.OUTSIDE,
    "init_from": Role.FIXED | Role.PATH | Role.URL,
    "probe": Role.FIXED,
    "run.name": Role.FIXED,
    "run.dir": Role.MACHINERY | Role.PLACE | Role.PATH,
    "run.root": Role.MACHINERY | Role.PLACE | Role.PATH,
    "run.workdir": Role.MACHINERY | Role.PLACE,
    "run.fitted_to": Role.MACHINERY | Role.PLACE,
    "run.mirror": Role.MACHINERY | Role.PLACE | Role.PATH | Role.URL | Role.OUTSIDE,
    "sweep": Role.MACHINERY | Role.PLACE,
    "model": Role.FIXED,
    "model.weights": Role.PATH,
    # timm reads and writes files where these point.
    "model.options.cache_dir": Role.OUTSIDE,
    "model.options.checkpoint_path": Role.OUTSIDE,
    "model.options.pretrained_cfg": Role.OUTSIDE,
    "model.options.pretrained_cfg_overlay": Role.OUTSIDE,
    "model.trust_remote_code": Role.OUTSIDE,
    "task._target_": Role.FIXED,
    "task.lightning": Role.FIXED,
    "task.teacher": Role.PATH | Role.URL | Role.STRUCTURE | Role.OUTSIDE,
    "data._target_": Role.FIXED,
    "data.batch_size": Role.FIXED,
    "data.drop_last": Role.FIXED,
    "data.shuffle": Role.FIXED,
    "data.balance": Role.FIXED,
    "data.repeats": Role.FIXED,
    "data.views": Role.FIXED,
    "data.require_classes": Role.FIXED,
    "data.sampler": Role.PATH | Role.STRUCTURE,
    "data.classes": Role.FIXED,
    "data.split_by": Role.FIXED,
    "data.pixel_range": Role.FIXED,
    "data.bands": Role.FIXED,
    "data.window": Role.FIXED,
    "data.full_shuffle": Role.FIXED,
    "data.pair": Role.FIXED,
    "data.query_prompt": Role.FIXED,
    "data.document_prompt": Role.FIXED,
    "data.index_dir": Role.MACHINERY | Role.PATH | Role.OUTSIDE,
    "data.tokenizer": Role.FIXED,
    "data.max_length": Role.FIXED,
    "data.chat_template": Role.FIXED,
    "data.template_options": Role.FIXED,
    "data.verbatim_chats": Role.FIXED,
    "data.root": Role.PATH,
    "data.labels": Role.PATH,
    "data.exclude": Role.PATH,
    "data.group_file": Role.PATH,
    "data.targets": Role.FIXED,
    # Older runs hold `false`, which gives the same samples as the default wherever that is not refused.
    "data.mask_extension": Role.MACHINERY,
    "data.workers": Role.MACHINERY,
    "data.cache": Role.MACHINERY,
    "data.cache_dir": Role.MACHINERY | Role.PATH | Role.OUTSIDE,
    "data.cache_limit_gb": Role.MACHINERY,
    "trainer.epochs": Role.LENGTH,
    "trainer.steps": Role.LENGTH,
    "trainer.time_budget": Role.FIXED,
    "trainer.overfit_batches": Role.FIXED,
    "trainer.processes": Role.MACHINERY,
    "trainer.parallel": Role.MACHINERY,
    "trainer.shard_across": Role.MACHINERY,
    "trainer.blocks": Role.MACHINERY,
    "trainer.activation_checkpointing": Role.MACHINERY,
    "trainer.memory_gb": Role.MACHINERY,
    "trainer.threads": Role.MACHINERY,
    "trainer.device": Role.MACHINERY,
    "trainer.time_limit": Role.MACHINERY,
    "trainer.timeout": Role.MACHINERY,
    "checkpoint": Role.MACHINERY,
    "log": Role.MACHINERY,
    "hooks.console": Role.MACHINERY,
    "hooks.tensorboard": Role.MACHINERY,
    "hooks.norms": Role.MACHINERY,
    "hooks.profiler": Role.MACHINERY,
    "hooks.mlflow": Role.MACHINERY,
    "hooks.mlflow.tracking_uri": Role.OUTSIDE,
    "hooks.wandb": Role.MACHINERY,
}


def role_of(key: str) -> Role:
    role = Role.FREE
    while key:
        role |= _ROLES.get(key, Role.FREE)
        key = key.rpartition(".")[0]
    return role


def keys_with(role: Role) -> tuple[str, ...]:
    return tuple(key for key, roles in _ROLES.items() if role in roles)
