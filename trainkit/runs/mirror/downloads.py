"""Runs and weights at a URL, for commands that only read them. What they need is kept in the cache."""

import re
import shutil
from collections.abc import Callable, Collection, Mapping
from pathlib import Path

from trainkit.foundations import files
from trainkit.foundations.errors import UsageError
from trainkit.foundations.paths import is_url, local_path
from trainkit.runs.mirror import layout, places
from trainkit.runs.mirror.layout import LAST, Needs
from trainkit.runs.mirror.restore import while_it_changes
from trainkit.runs.mirror.store import Entry, Store

_DESCRIPTIONS = re.compile(r"config\.yaml|summary\.json|sweep\.json|code/.*")
_RESULTS = re.compile(r"(.*/)?(config\.yaml|summary\.json|metrics\.jsonl|sweep\.json|\.trials/.*\.json)")

Choose = Callable[[Path, Collection[str]], str]
"""Given a folder with the run's descriptions, and the names of all its files, names the weights."""


def weights_at(url: str, choose: Choose) -> tuple[Path, bool]:
    """The file at `url`, or the chosen one of the run there; and whether it is the former."""
    cached = _Cached(url)

    def download() -> tuple[Path, bool]:
        if cached.store.is_file():
            return cached.fetch({"": cached.store.entry()}, [""]), True
        listing = cached.listing()
        described = [name for name in layout.without_unfinished_code(listing) if _DESCRIPTIONS.fullmatch(name)]
        name = choose(cached.fetch(listing, described), listing.keys())
        path = cached.fetch(listing, [name]) / name
        if name == LAST and (needs := Needs.of(path)):
            cached.fetch(listing, [shard for shard in needs.shards if shard in listing])
        return path, False

    return while_it_changes(download)


def results_at(place: str) -> Path:
    """A folder, or for a URL, a folder with what `compare` reads of the runs there."""
    if not is_url(place):
        return local_path(place)
    cached = _Cached(place)

    def download() -> Path:
        listing = cached.listing()
        return cached.fetch(listing, list(filter(_RESULTS.fullmatch, listing)))

    return while_it_changes(download)


class _Cached:
    def __init__(self, url: str) -> None:
        self.store = Store(url)
        self._place = places.in_the_cache(url)

    def listing(self) -> dict[str, Entry]:
        """What is no longer there leaves the cache too."""
        listing = self.store.listing()
        if not listing:
            raise UsageError(f"There is nothing at {self.store.url}.")
        with files.locked(places.root() / ".lock"):
            for path in list(self._place.rglob("*")):
                if path.is_file() and path.relative_to(self._place).as_posix() not in listing:
                    path.unlink()
            for copy in self._place.glob("code/*"):
                if not (copy / "sources.json").exists():
                    shutil.rmtree(copy, ignore_errors=True)
        return listing

    def fetch(self, listing: Mapping[str, Entry], names: Collection[str]) -> Path:
        """Under a lock, so that a node's ranks download a file once."""
        record = places.root() / "versions.json"
        with files.locked(places.root() / ".lock"):
            versions = files.read_json(record)
            for name in layout.in_order(names):
                path = self._place / name
                if not path.is_file() or versions.get(str(path)) != listing[name].version:
                    self.store.download(name, path)
                    versions[str(path)] = listing[name].version
            files.write_json(record, {name: version for name, version in versions.items() if Path(name).exists()})
        return self._place
