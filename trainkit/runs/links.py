"""Links in a folder from elsewhere would carry a run's writes to other places."""

import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from trainkit.foundations import files
from trainkit.foundations.errors import UsageError

# These are replaced by renaming, which takes the link's place. Version control for data makes such links.
_REPLACED_WHOLE = (".pt", ".npz", ".yaml", ".json", ".html", ".csv")


def refuse_links_out_of(folder: Path) -> None:
    """For a folder that is opened without `--trust`. It may be a link itself."""
    root = Path(os.path.realpath(folder))
    for link in _links_under(folder):
        target = Path(os.path.realpath(link))
        is_harmless = link.suffix in _REPLACED_WHOLE and not link.is_dir()
        if not target.is_relative_to(root) and not is_harmless:
            raise UsageError(
                f"{link} is a link to {target}, outside the folder, and continuing could write there.\n"
                "If you made the link, add --trust. Otherwise remove it."
            )


def make_private(paths: Iterable[Path]) -> None:
    """For files that are written in place. One that has other names too is replaced by a copy."""
    for path in paths:
        refuse_unless_plain(path)
        if path.exists() and path.stat().st_nlink > 1:
            with files.atomic_path(path) as temporary:
                shutil.copyfile(path, temporary)


def refuse_unless_plain(path: Path) -> None:
    if path.is_symlink() or (path.exists() and not path.is_file()):
        raise UsageError(f"{path} is a link or a special file, and trainkit would write through it. Remove it.")


def _links_under(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        entries = (Path(parent, name) for name in (*folders, *names))
        yield from filter(Path.is_symlink, entries)
