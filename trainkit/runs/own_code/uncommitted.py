"""The uncommitted changes to the user's source files. The rest of their repository may hold secrets.

A repository's config can name programs that a diff would run: filters, text converters, a file monitor. So the
diff is made in an empty repository, which borrows only the real one's objects, index and files.
"""

import os
import subprocess
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

_SECONDS = 10
_CONFIG = "[core]\nbigFileThreshold = 1m\n"  # a larger file is only named, as a binary one is
_SHA256_CONFIG = "repositoryFormatVersion = 1\n[extensions]\nobjectFormat = sha256\n"
_SHA256_LENGTH = 64


@dataclass(frozen=True)
class Repository:
    root: Path
    objects: Path
    index: Path
    commit: str
    sources: list[Path]

    def diff(self) -> bytes | None:
        """Of the sources, against the commit. None if git fails or is too slow."""
        command = ["git", "--literal-pathspecs", "diff-index", "--patch", self.commit, "--"]
        command += [str(path.relative_to(self.root)) for path in self.sources]
        with tempfile.TemporaryDirectory(prefix="trainkit-") as scratch:
            try:
                environment = self._stand_in(Path(scratch))
                return subprocess.run(
                    command, cwd=self.root, env=environment, capture_output=True, timeout=_SECONDS, check=True
                ).stdout
            except (OSError, subprocess.SubprocessError):
                return None

    def _stand_in(self, folder: Path) -> dict[str, str]:
        """Make the empty repository, and return the environment in which git uses it."""
        (folder / "refs").mkdir()
        (folder / "HEAD").write_text(f"{self.commit}\n")
        (folder / "config").write_text(_CONFIG + (_SHA256_CONFIG if len(self.commit) == _SHA256_LENGTH else ""))
        return _without_gits_variables() | {
            "HOME": str(folder),
            "XDG_CONFIG_HOME": str(folder),
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_DIR": str(folder),
            "GIT_WORK_TREE": str(self.root),
            "GIT_OBJECT_DIRECTORY": str(self.objects),
            "GIT_INDEX_FILE": str(self.index),
        }


def repositories_of(files: Iterable[Path]) -> list[Repository]:
    sources: dict[Path, list[Path]] = {}
    for path in sorted({path.resolve() for path in files}):
        if root := _root_above(path.parent):
            sources.setdefault(root, []).append(path)
    return [found for root in sorted(sources) if (found := _repository_at(root, sources[root]))]


def _root_above(folder: Path) -> Path | None:
    return next((place for place in (folder, *folder.parents) if os.path.lexists(place / ".git")), None)


def _repository_at(root: Path, sources: list[Path]) -> Repository | None:
    """None without git, or before the first commit."""
    command = ["git", "rev-parse", "--git-path", "objects", "--git-path", "index", "HEAD"]
    try:
        result = subprocess.run(
            command, cwd=root, env=_without_gits_variables(), capture_output=True, timeout=_SECONDS, check=True
        )
        objects, index, commit = os.fsdecode(result.stdout).splitlines()
    except (OSError, subprocess.SubprocessError, ValueError):
        return None
    return Repository(root, root / objects, root / index, commit, sources)


def _without_gits_variables() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
