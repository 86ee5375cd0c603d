"""Say so when order matters and one key's records are in several partitions."""

import logging
import time
from contextlib import suppress

import pyarrow as pa

from streamfit.errors import StreamfitError
from streamfit.run.loop import Observer, Run
from streamfit.text import printable
from streamfit_adapters.tables import key_tuples

log = logging.getLogger("streamfit")

_LONGEST_PAUSE = 600.0  # seconds


class SplitKeyNotice(Observer):
    """Looks less and less often, since a feed that splits its keys usually does so at once."""

    def __init__(self) -> None:
        self._said, self._pause, self._next_look = False, 1.0, 0.0

    def on_tick(self, run: Run) -> None:
        if time.monotonic() >= self._next_look:
            self._next_look = time.monotonic() + self._pause
            self._pause = min(2 * self._pause, _LONGEST_PAUSE)
            self._look(run)

    def on_end(self, run: Run) -> None:
        with suppress(StreamfitError):  # the run's own failure is the one to report
            self._look(run)

    def _look(self, run: Run) -> None:
        if self._said or not (consequences := _consequences(run)):
            return
        first_in: dict[tuple[str, ...], str] = {}
        for shard, columns in _keys_by_shard(run).items():
            for key in key_tuples(columns):
                if (other := first_in.setdefault(key, shard)) != shard:
                    whose = f"the key {printable(', '.join(key))} has" if key else "there are"
                    log.warning(
                        "%s records in both %s and %s, and Kafka keeps no order between "
                        "partitions: %s. Partition the topic by the --by key",
                        *(whose, other, shard, "; ".join(consequences)),
                    )
                    self._said = True
                    return


def _consequences(run: Run) -> list[str]:
    found = []
    for spec, keyed in run.start.models.items() if run.start is not None else ():
        if keyed.state.family.is_sequence:
            found.append(f"{spec} takes each partition's records as a separate sequence")
        if keyed.state.family.needs_order:
            found.append(f"{spec} forgets by record count, so its partitions cannot be merged")
    if run.handling.scores and run.handling.learn:
        found.append("each record is scored only against its own partition's records")
    return found


def _keys_by_shard(run: Run) -> dict[str, list[pa.Array]]:
    """The key columns of each shard that has records, those of other workers included."""
    keys = {name: s.fit.index.columns() for name, s in run.shards.items() if s.fit.records}
    if folder := run.handling.folder:
        for name in set(folder.shards()) - run.shards.keys():
            if (stored := folder.newest(name)) and stored.header.tally.records:
                keys[name] = stored.key_columns
    return dict(sorted(keys.items()))
