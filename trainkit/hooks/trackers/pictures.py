"""Pictures wait in the run's folder, so that a tracker can be caught up with them too."""

import re
from collections import defaultdict
from pathlib import Path
from urllib.parse import quote, unquote

from PIL import Image

from trainkit.foundations import files
from trainkit.hooks.trackers.identity import TRACKING_FOLDER

_FILE_NAME = re.compile(r"(\d+)-(.+)\.png")
_LONGEST_NAME = 200


class Pictures:
    def __init__(self, run_dir: Path) -> None:
        self._folder = run_dir / TRACKING_FOLDER / "pictures"

    def save(self, step: int, name: str, picture: Image.Image) -> None:
        quoted = quote(name, safe="", errors="replace")[:_LONGEST_NAME]
        with files.atomic_path(self._folder / f"{step:08}-{quoted}.png") as temporary:
            picture.save(temporary, "PNG", compress_level=1)

    def by_step(self) -> dict[int, dict[str, Path]]:
        found: dict[int, dict[str, Path]] = defaultdict(dict)
        for path in sorted(self._folder.glob("*.png")):
            if match := _FILE_NAME.fullmatch(path.name):
                found[int(match[1])][unquote(match[2])] = path
        return dict(found)

    def drop_after(self, step: int) -> None:
        for later, paths in self.by_step().items():
            for path in paths.values() if later > step else ():
                path.unlink()
