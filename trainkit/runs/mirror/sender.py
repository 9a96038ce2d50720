"""Brings a mirror up to date, in rounds. A kill at any moment leaves a usable run there."""

import dataclasses
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

from trainkit.foundations import files, terminal
from trainkit.foundations.errors import TrainingError
from trainkit.runs.folder import RunFolder
from trainkit.runs.mirror import layout
from trainkit.runs.mirror.layout import LAST, SUMMARY, Kind, Needs
from trainkit.runs.mirror.ownership import DAMAGED, Contents, RemoteManifest, RunId, Taken
from trainkit.runs.mirror.relay import Relay
from trainkit.runs.mirror.snapshot import Outbox, Snapshot, names_in, names_under
from trainkit.runs.mirror.store import Store, joined

OnFile = Callable[[int], None]
"""Is told the size of each file that is about to travel. It may raise, to end the round."""


class Incomplete(TrainingError):
    """The newest checkpoint cannot be copied, and waiting will not help."""


class Sender:
    def __init__(
        self, folder: Path, url: str, keep: int | None = None, relay: Relay | None = None, is_sweep: bool = False
    ) -> None:
        """`keep` is `checkpoint.keep`. `relay` reaches the nodes that have disks of their own."""
        self.folder = folder
        self.url = url
        self.prunes_rewound_files = False
        """For a run that has just gone back to a checkpoint, and deleted what came after it."""
        self._keep = keep
        self._relay = relay
        self._is_sweep = is_sweep
        self._run_id = RunId.of(folder) or RunId.new(folder)
        self._run_id.write(folder)
        self._outbox = Outbox(folder)
        self._outbox.clear()
        self._store: Store | None = None
        self._has_claimed = False
        found = [path.with_suffix(".pt").name for path in folder.glob("checkpoints/step-*")]
        self._first_step = layout.newest_step(f"checkpoints/{name}" for name in found)
        """How far this folder had come. A checkpoint that was set aside as damaged counts too."""
        self._passed_over: set[str] = set()
        """The digests of checkpoints that are damaged, or lack a shard."""
        self._lost: set[str] = set()
        """What a checkpoint in the mirror lacks, and this folder has no whole copy of."""
        self._doubted = set(self._run_id.damaged)

    def news(self) -> list[int]:
        """Changes with anything that should not wait for the next periodic round."""
        times = []
        for name in "checkpoints", "weights", ".trials", "halving.json":
            with suppress(OSError):
                times.append((self.folder / name).stat().st_mtime_ns)
        return times

    def send(self, on_file: OnFile) -> bool:
        """One round: at most one checkpoint, and all else that has changed. Returns whether it left nothing out."""
        store = self._store = self._store or Store(self.url, "run.mirror")
        contents = Contents.of(store, self._is_sweep)
        manifest = self._manifest_for(contents)
        if contents.step > max(self._checkpoints(), default=-1):
            return True  # the run has gone back, and its log would not lead up to the mirror's checkpoint
        self._verify(store, contents, manifest, on_file)
        with self._outbox.snapshot() as snapshot:
            # The summary is taken first and the logs last, so that neither contradicts the checkpoint.
            snapshot.add(SUMMARY, manifest.digests.get(SUMMARY))
            step = self._add_checkpoint(snapshot, manifest, contents.names)
            if step is not None and step not in self._checkpoints():
                return False  # it was pruned meanwhile, and some of its files with it
            local = names_in(self.folder, self._is_sweep)
            for name in local:
                if name not in snapshot and name != SUMMARY:
                    snapshot.add(name, manifest.digests.get(name))
            if not (self.folder / ("sweep.json" if self._is_sweep else "config.yaml")).is_file():
                raise FileNotFoundError(f"{self.folder} was moved or deleted.")
            round_ = _Round(store, snapshot, manifest, contents.names, on_file)
            wanted = [name for name in snapshot if not name.startswith("checkpoints/")]
            if step is not None:
                parts = self._parts_of(step, snapshot, round_)
                if parts is None:
                    return False
                wanted += parts
            round_.send(wanted)
            if step is not None:
                self._lost |= round_.lacking_for(f"checkpoints/step-{step:08}.pt")
        round_.prune(self._keep, local if self.prunes_rewound_files else None)
        self._has_claimed |= round_.has_begun
        self.prunes_rewound_files = False
        return step is None

    def _manifest_for(self, contents: Contents) -> RemoteManifest:
        contents.refuse_unless_of(self._run_id, self.url)
        found = contents.manifest
        if found is None or (contents.is_vacant and not self._has_claimed):
            return RemoteManifest(self._run_id.run, self._run_id.folder)
        if found.writer != self._run_id.folder and (self._has_claimed or contents.step > self._first_step):
            raise _taken_over(self.url)
        self._has_claimed |= found.writer == self._run_id.folder
        digests = {name: digest for name, digest in found.digests.items() if name in contents.names}
        return dataclasses.replace(found, writer=self._run_id.folder, digests=digests)

    def _verify(self, store: Store, contents: Contents, manifest: RemoteManifest, on_file: OnFile) -> None:
        """Read back each file that has changed since it was sent, and mark the damaged ones to be sent again."""
        suspects = {
            name: contents.entries[name]
            for name in sorted(contents.names)
            if manifest.expected(name) not in ("", DAMAGED)
            and (name in self._doubted or manifest.stamps.get(name) != contents.entries[name].stamp)
        }
        for name, entry in suspects.items():
            on_file(entry.size)
            is_whole = (store.digest(name) or "").startswith(manifest.expected(name))
            found = RemoteManifest.of(store)
            if found is None or contents.manifest is None or found.writer != contents.manifest.writer:
                raise _taken_over(self.url)
            if not is_whole and found.expected(name) == manifest.expected(name):  # else its writer is replacing it
                terminal.warn(f"{joined(self.url, name)} is damaged. A whole copy in the run's folder replaces it.")
                manifest.digests[name] = DAMAGED
            manifest.stamps[name] = entry.stamp
        if suspects:
            manifest.write(store)
            self._has_claimed = True
        self._doubted.clear()

    def _checkpoints(self) -> dict[int, str]:
        return {
            step: f"checkpoints/{path.name}" for step, path in RunFolder(self.folder).numbered_checkpoints().items()
        }

    def _add_checkpoint(self, snapshot: Snapshot, manifest: RemoteManifest, present: Collection[str]) -> int | None:
        """Hold the newest that the mirror lacks, with all that it may need. Returns its step."""
        local = self._checkpoints()
        steps = sorted({*local, *layout.checkpoints_among(present)})
        for age, (step, name) in enumerate(reversed(local.items())):
            if self._keep and step not in steps[-self._keep :]:  # it would be pruned at once, and sent again
                break
            is_last_too = age > 0 or manifest.digests.get(LAST) == manifest.digests.get(name)
            is_complete = is_last_too and _lacking_for(name, manifest, present) <= self._lost
            snapshot.add(name, manifest.digests.get(name) if is_complete else None)
            if name not in snapshot:
                continue
            # Weights before `superseded`: a version is put there before it is replaced.
            for subfolder in name.replace(".pt", ".shards"), "weights", "checkpoints/superseded":
                for part in names_under(self.folder, subfolder):
                    snapshot.add(part)
            if snapshot.digest(name) in self._passed_over:
                if age == 0:
                    raise Incomplete(f"{name} is damaged, or no node has all of its shards.")
            elif snapshot.digest(name) != manifest.digests.get(name) or not is_complete:
                if age == 0:
                    snapshot.alias(LAST, name)
                return step
        return None

    def _parts_of(self, step: int, snapshot: Snapshot, round_: "_Round") -> list[str] | None:
        """The checkpoint's files in the snapshot, once other nodes have sent theirs. None if it is not whole."""
        name = f"checkpoints/step-{step:08}.pt"
        needs = Needs.of(snapshot.path(name))
        shards = needs.shards if needs else []
        whole = [part for part in (name, *shards) if part in snapshot and (round_.has(part) or snapshot.is_whole(part))]
        if needs is None or name not in whole or not round_.obtain(set(shards).difference(whole), self._relay):
            self._passed_over.add(snapshot.digest(name))
            return None
        for version, current in needs.kept_weights.items():
            if version not in snapshot and current in snapshot:
                snapshot.alias(version, current)
        needed = [*needs.shards, *needs.kept_weights]
        round_.expect(name, needed)
        return [part for part in (*needed, name, LAST) if part in snapshot]


class _Round:
    def __init__(
        self, store: Store, snapshot: Snapshot, manifest: RemoteManifest, present: Collection[str], on_file: OnFile
    ) -> None:
        self._store = store
        self._snapshot = snapshot
        self._manifest = manifest
        self._present = set(present)
        self._on_file = on_file
        self._needs: dict[str, list[str]] = {}
        self._sent: set[str] = set()
        self.has_begun = False

    def obtain(self, shards: Collection[str], relay: Relay | None) -> bool:
        """Have other nodes send these. Returns whether all are in the mirror."""
        if relay and (missing := [shard for shard in shards if not self.has(shard)]):
            self._begin(changing=())
            for shard in relay.ask(missing, self._on_file):
                self._manifest.digests.pop(shard, None)
                self._present.add(shard)
                self._sent.add(shard)
        return all(map(self.has, shards))

    def lacking_for(self, checkpoint: str) -> set[str]:
        return _lacking_for(checkpoint, self._manifest, self._present)

    def expect(self, checkpoint: str, needs: list[str]) -> None:
        """Until it has arrived, an earlier save of the same step keeps what it needs too."""
        self._needs[checkpoint] = needs
        self._manifest.needs[checkpoint] = sorted({*self._manifest.needs.get(checkpoint, ()), *needs})

    def send(self, names: Collection[str]) -> None:
        changed = layout.in_order(name for name in set(names) if self._is_due(name))
        if not changed:
            return
        self._begin(changed)
        if SUMMARY in changed and len(changed) > 1:
            # An earlier summary may say that the run has ended, and without one the folder is no run.
            summary = files.read_json(self._snapshot.path(SUMMARY)) | {"status": "running"}
            self._manifest.digests.pop(SUMMARY, None)
            self._store.write(SUMMARY, files.to_json(summary, indent=2).encode())
        for name in changed:
            self._send(name)
        self._manifest.needs |= self._needs

    def prune(self, keep: int | None, local: Collection[str] | None) -> None:
        """With `local`, files that are no longer among them go too. Checkpoints go before what they need."""
        checkpoints = list(layout.checkpoints_among(self._present).values())
        kept = checkpoints[-keep:] if keep else checkpoints
        self._manifest.needs = {name: needs for name, needs in self._manifest.needs.items() if name in kept}
        needed = {*kept, LAST}.union(*self._manifest.needs.values())

        def is_stale(name: str) -> bool:
            if layout.kind_of(name) in (Kind.CHECKPOINT, Kind.SHARD, Kind.KEPT_WEIGHTS):
                return name not in needed
            was_rewound = local is not None and name in self._manifest.digests and name not in (*local, LAST)
            return was_rewound or name.endswith(files.PARTIAL)

        if stale := layout.in_order(filter(is_stale, self._present))[::-1]:
            self._begin(stale)
            self._store.remove(stale)
        if self.has_begun:
            stamps = self._manifest.stamps | {n: e.stamp for n, e in self._store.listing().items() if n in self._sent}
            self._manifest.stamps = {name: stamps[name] for name in stamps.keys() & self._present}
            self._write_manifest(without=stale)

    def _is_due(self, name: str) -> bool:
        """A damaged file never replaces the mirror's."""
        return not self.has(name) and (name not in self._present or self._snapshot.is_whole(name))

    def has(self, name: str) -> bool:
        if layout.kind_of(name) is Kind.SHARD:  # its name says what it holds
            return name in self._present and self._manifest.digests.get(name) != DAMAGED
        return self._snapshot.digest(name) == self._manifest.digests.get(name)

    def _begin(self, changing: Collection[str]) -> None:
        """Claim the mirror. The remote manifest stops vouching for files before they change."""
        self._write_manifest(without=changing)
        self.has_begun = True

    def _write_manifest(self, without: Collection[str]) -> None:
        if self.has_begun:
            self._check_claim()
        digests = {name: digest for name, digest in self._manifest.digests.items() if name not in without}
        dataclasses.replace(self._manifest, digests=digests).write(self._store)

    def _check_claim(self) -> None:
        found = RemoteManifest.of(self._store)
        if found is not None and found.writer != self._manifest.writer:
            raise _taken_over(self._store.url)

    def _send(self, name: str) -> None:
        path = self._snapshot.path(name)
        self._on_file(path.stat().st_size)
        digest = self._snapshot.digest(name)
        self._check_claim()
        twin = next((other for other, held in self._manifest.digests.items() if held == digest), None)
        if twin is None or not self._store.duplicate(twin, name):
            self._store.upload(path, name)
        self._manifest.digests[name] = digest
        self._present.add(name)
        self._sent.add(name)


def _lacking_for(checkpoint: str, manifest: RemoteManifest, present: Collection[str]) -> set[str]:
    return {
        name
        for name in manifest.needs.get(checkpoint, ())
        if name not in present or manifest.digests.get(name) == DAMAGED
    }


def _taken_over(url: str) -> Taken:
    return Taken(f"run.mirror: another folder has continued the run in {url}, so this one no longer writes there.")
