"""A run's health, served to Prometheus."""

import logging
import time
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from streamfit.errors import StreamfitError, UsageError
from streamfit.run.loop import Observer, Run

log = logging.getLogger("streamfit")


class _Figures(NamedTuple):
    records: int
    rejected: int
    lag: Mapping[str, int]
    stored_at: Mapping[str, float]


class Metrics(Observer, Collector):
    """Serves from the moment it is made, until the run ends. Port 0 picks a free `port`."""

    def __init__(self, port: int, host: str = "127.0.0.1") -> None:
        if not 0 <= port < 2**16:
            raise UsageError(f"--metrics-port takes a port number, not {port}")
        # The run replaces these whole, so the server's thread never touches the run.
        self._figures = _Figures(0, 0, {}, {})
        registry = CollectorRegistry()
        registry.register(self)
        try:
            self._server, _ = start_http_server(port, host, registry)
        except OSError as error:
            raise StreamfitError(
                f"cannot serve metrics on {host}:{port}: {error.strerror or error}"
            ) from None
        self.port: int = self._server.server_port
        log.info("metrics are at http://%s:%d/metrics", host, self.port)

    def on_tick(self, run: Run) -> None:
        now, before = time.monotonic(), self._figures.stored_at
        shards = run.shards.items() if run.handling.folder else ()
        stored_at = {name: before.get(name, now) if s.unsaved else now for name, s in shards}
        self._figures = _Figures(run.records, run.rejected, run.source.lag(), stored_at)

    def on_end(self, run: Run) -> None:
        self._server.shutdown()
        self._server.server_close()

    def collect(self) -> Iterator[Metric]:
        records, rejected, lag, stored_at = self._figures
        yield CounterMetricFamily("streamfit_records", "Records that this run learned.", records)
        yield CounterMetricFamily("streamfit_rejected", "Records that it rejected.", rejected)
        yield _by_shard("streamfit_lag", "Offsets that the broker has and are not read yet.", lag)
        yield _by_shard(
            "streamfit_checkpoint_age_seconds",
            "Time since the stored checkpoint last covered all that was read.",
            {shard: time.monotonic() - moment for shard, moment in stored_at.items()},
        )


def _by_shard(name: str, meaning: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(name, meaning, labels=["shard"])
    for shard, value in values.items():
        family.add_metric([shard], value)
    return family
