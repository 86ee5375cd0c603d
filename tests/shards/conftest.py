import socket

import pytest

from streamfit.run.shard import Shard


@pytest.fixture
def records_read(monkeypatch):
    """A call that says how many records this process has learned since the last call."""
    counts, learn = [], Shard.learn

    def counting(shard, batch):
        counts.append(batch.table.num_rows)
        return learn(shard, batch)

    def taken():
        total = sum(counts)
        counts.clear()
        return total

    monkeypatch.setattr(Shard, "learn", counting)
    return taken


@pytest.fixture
def closed_port():
    """A loopback port that is ours, and on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]
