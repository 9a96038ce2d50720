"""Whether the data has the columns that the task declares. That is known before any file is read."""

from trainkit.assembly.components import Component
from trainkit.foundations import registry
from trainkit.foundations.catalog import COLUMNS, IN_SHARDS
from trainkit.foundations.errors import UsageError


def refuse_unsuited_data(task: Component, data: Component) -> None:
    """A data source of the user's own is taken on trust."""
    needed = getattr(task.target, "columns", ())
    source = registry.target_of("data", data.target)
    source = next((plain for plain, sharded in IN_SHARDS.items() if sharded == source), source)
    suited = [name for name, columns in COLUMNS.items() if set(needed) <= set(columns)]
    if source in COLUMNS and source not in suited:
        choices = " or ".join(f"data={name}" for name in suited[:2]) or "a data source of your own"
        raise UsageError(
            f"task={registry.target_of('task', task.target)} needs samples with {' and '.join(needed)}, "
            f"which data={source} does not give. Choose {choices}, or another task."
        )
