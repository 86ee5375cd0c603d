"""The state folder: for each shard, its newest checkpoints, its periodic snapshots and its rejects.

A checkpoint is a true prefix of its shard, named by how far it reaches. The furthest one wins, so
workers can share a folder without locks, and one that was presumed dead can do no harm.
"""

import logging
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import msgspec

from streamfit.errors import DamagedSnapshotError, SnapshotError
from streamfit.snapshots import storage
from streamfit.snapshots.snapshot import Snapshot
from streamfit.text import without_secrets

log = logging.getLogger("streamfit")

_CHECKPOINTS_KEPT = 3
_SUFFIX = ".parquet"


class StateFolder:
    def __init__(self, location: storage.Location) -> None:
        self.location = str(location).rstrip("/") or "/"

    def shards(self, *also_in: str) -> list[str]:
        """Those that have a checkpoint, or files in another part of the folder."""
        parts = (storage.names(f"{self.location}/{part}") for part in ("checkpoints", *also_in))
        return sorted({shard for shards in parts for shard in shards})

    def newest(self, shard: str) -> Snapshot | None:
        """A shard's newest checkpoint that is whole."""
        damage = None
        for path in reversed(self._files("checkpoints", shard)):
            try:
                snapshot = Snapshot.read(path)
            except FileNotFoundError:  # its writer has replaced it since the listing
                return self.newest(shard)
            except DamagedSnapshotError as error:
                damage = damage or error
                continue
            if damage:
                log.warning(
                    "%s; falling back to %s. A run reads again what came after that one, except "
                    "from standard input",
                    damage,
                    without_secrets(path),
                )
            return snapshot
        if damage:
            raise DamagedSnapshotError(f"{damage}, and there is no earlier checkpoint to use")
        return None

    def checkpoints(self) -> Iterator[Snapshot]:
        """Each shard's newest."""
        return filter(None, map(self.newest, self.shards()))

    def current(self) -> Snapshot:
        """All that has been learned: the merger of the shards."""
        if (snapshot := merged(self.checkpoints())) is None:
            raise SnapshotError(f"{self.location} holds no checkpoint: is it a state folder?")
        return snapshot

    def periodic(self, shard: str) -> list[str]:
        """The locations of a shard's periodic snapshots, oldest first."""
        return self._files("snapshots", shard)

    def save_checkpoint(self, shard: str, snapshot: Snapshot) -> None:
        reach = sum(span.end for span in snapshot.header.spans)
        snapshot.write(f"{self.location}/checkpoints/{shard}/{reach:020d}{_SUFFIX}")
        paths = self._files("checkpoints", shard)
        # Those that reach further are another worker's, or damaged; they do not count as kept.
        mine = [path for path in paths if Path(path).stem <= f"{reach:020d}"]
        for path in mine[:-_CHECKPOINTS_KEPT]:
            storage.delete(path)

    def save_periodic(self, shard: str, name: str, snapshot: Snapshot, keep: int | None) -> None:
        snapshot.write(f"{self.location}/snapshots/{shard}/{name}{_SUFFIX}")
        for path in self.periodic(shard)[:-keep] if keep else ():
            storage.delete(path)

    def delete_periodic(self, shard: str, name: str) -> None:
        storage.delete(f"{self.location}/snapshots/{shard}/{name}{_SUFFIX}")

    def rejects_file(self, shard: str) -> str:
        return f"{self.location}/rejects/{shard}.jsonl"

    def save_rejects(self, shard: str, snapshot: Snapshot) -> None:
        """Copy a checkpoint's rejects to where people can read them."""
        rejects, count = snapshot.header.rejects, snapshot.header.tally.rejected
        notice = f"only the first {len(rejects):,} of {count:,} rejected records are kept"
        lines = [*rejects, *([{"notice": notice}] if count > len(rejects) else [])]
        storage.write(self.rejects_file(shard), msgspec.json.Encoder().encode_lines(lines))

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Be the folder's only writer. An object store has no locks."""
        with ExitStack() as stack:
            if not storage.is_remote(self.location):
                import filelock

                lock = filelock.FileLock(Path(self.location, "lock"), blocking=False)
                with storage.explained(f"cannot write in the state folder {self.location}"):
                    try:
                        stack.enter_context(lock)
                    except filelock.Timeout:
                        raise SnapshotError(
                            f"another run is writing to the state folder {self.location}; "
                            "wait for it, or choose another --state"
                        ) from None
                storage.sweep(self.location)
            yield

    def _files(self, part: str, shard: str) -> list[str]:
        folder = f"{self.location}/{part}/{shard}"
        return [f"{folder}/{name}" for name in storage.names(folder) if name.endswith(_SUFFIX)]


def open_snapshot(location: storage.Location) -> Snapshot:
    """A snapshot file, or the current state of a state folder."""
    if storage.is_folder(location):
        return StateFolder(location).current()
    try:
        return Snapshot.read(location)
    except FileNotFoundError:
        raise SnapshotError(f"there is no snapshot or state folder at {location}") from None


def merged(snapshots: Iterable[Snapshot]) -> Snapshot | None:
    """The merger of any number of snapshots, of which only two are in memory at a time."""
    remaining = iter(snapshots)
    first, total = next(remaining, None), None
    for snapshot in remaining:
        from streamfit.snapshots import convert  # a lone snapshot needs no kernels

        assert first is not None
        total = convert.fit_of(first) if total is None else total
        total.merge(convert.fit_of(snapshot))
    return first if total is None else convert.snapshot_of(total)
