"""The uncommitted changes of the git repositories that hold the user's code.

A repository's config can name programs that a diff would run: filters, text converters, a file monitor. So the
diff is made in an empty repository, which borrows only the real one's objects, index and files.
"""

import os
import subprocess
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

MOST_BYTES = 5_000_000
_SECONDS = 10
_SECRETS = ("**/.env", "**/.env.*", "**/*.env", "**/*.pem", "**/*.key")
_CONFIG = "[core]\nbigFileThreshold = 1m\n"  # a larger file is only named, as a binary one is
_SHA256_CONFIG = "repositoryFormatVersion = 1\n[extensions]\nobjectFormat = sha256\n"
_SHA256_LENGTH = 64


@dataclass(frozen=True)
class Repository:
    root: Path
    objects: Path
    index: Path
    commit: str

    def diff(self) -> bytes | None:
        """Of tracked text files, against the commit. None if it is too large or too slow to make."""
        with tempfile.TemporaryDirectory(prefix="trainkit-") as scratch:
            output = Path(scratch, "diff")
            command = ["git", "diff-index", "--patch", "--ignore-submodules=all", self.commit, "--", "."]
            command += [f":(exclude,glob){pattern}" for pattern in _SECRETS]
            try:
                environment = self._stand_in(Path(scratch))
                with output.open("wb") as written:
                    subprocess.run(
                        command,
                        cwd=self.root,
                        env=environment,
                        stdout=written,
                        stderr=subprocess.DEVNULL,
                        timeout=_SECONDS,
                        check=True,
                    )
            except (OSError, subprocess.SubprocessError):
                return None
            return output.read_bytes() if output.stat().st_size <= MOST_BYTES else None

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
    """One that is the home folder holds dotfiles rather than a project, and is left out."""
    roots = {_root_above(folder) for folder in {path.resolve().parent for path in files}}
    home = Path(os.path.realpath(os.path.expanduser("~")))  # noqa: PTH111 (Path.home raises where there is none)
    found = (_repository_at(root) for root in sorted(filter(None, roots)) if root != home)
    return list(filter(None, found))


def _root_above(folder: Path) -> Path | None:
    return next((place for place in (folder, *folder.parents) if os.path.lexists(place / ".git")), None)


def _repository_at(root: Path) -> Repository | None:
    """None without git, or before the first commit."""
    command = ["git", "rev-parse", "--git-path", "objects", "--git-path", "index", "HEAD"]
    try:
        result = subprocess.run(
            command, cwd=root, env=_without_gits_variables(), capture_output=True, timeout=_SECONDS, check=True
        )
        objects, index, commit = os.fsdecode(result.stdout).splitlines()
    except (OSError, subprocess.SubprocessError, ValueError):
        return None
    return Repository(root, root / objects, root / index, commit)


def _without_gits_variables() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
