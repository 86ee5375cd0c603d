"""`streamfit fit`."""

import logging
from typing import Annotated, Any

import typer

from streamfit_adapters.cli import options as shared
from streamfit_adapters.cli.options import Text, Texts, given, option
from streamfit_adapters.cli.outputs import refuse_overwriting
from streamfit_adapters.cli.source_options import KAFKA, reads_sources

log = logging.getLogger("streamfit")

_MODELS, _TIME, _STATE = "Models and fields", "Time", "State and output"
_SHARDS = "Shards and exact EM"


@reads_sources
def fit(
    context: typer.Context,
    sources: shared.Sources,
    models: Annotated[
        Texts,
        option(
            "Such as 'gaussian(temperature)'; repeatable. By default, one for each suitable field.",
            "--model",
            "-m",
            value="SPEC",
            group=_MODELS,
        ),
    ] = None,
    by: Annotated[
        Texts, option("One model for each value; repeatable.", value="FIELD", group=_MODELS)
    ] = None,
    weight: Annotated[Text, option("Each record's weight.", value="FIELD", group=_MODELS)] = None,
    sequence: Annotated[
        Text, option("An id whose change starts a new sequence.", value="FIELD", group=_MODELS)
    ] = None,
    missing: Annotated[
        Texts, option("Another spelling of no value; repeatable.", value="TOKEN", group=_MODELS)
    ] = None,
    strict: Annotated[
        bool, option("Stop at the first bad record.", "--strict", group=_MODELS)
    ] = False,
    time: Annotated[Text, option("Each record's event time.", value="FIELD", group=_TIME)] = None,
    half_life: Annotated[
        Text, option("Fade old records: 6h, or 1000 records.", value="SPAN", group=_TIME)
    ] = None,
    window: Annotated[
        Text, option("Keep only the latest: 1h, or 1000 records.", value="SPAN", group=_TIME)
    ] = None,
    expire: Annotated[
        Text, option("Forget keys that are idle this long.", value="SPAN", group=_TIME)
    ] = None,
    every: Annotated[
        Text, option("Keep a snapshot each 1h, or 100000 records.", value="SPAN", group=_TIME)
    ] = None,
    lateness: Annotated[
        Text, option("How long a period waits for late records.", value="SPAN", group=_TIME)
    ] = None,
    keep: Annotated[
        int | None, option("Keep only the newest periodic snapshots.", value="N", group=_TIME)
    ] = None,
    state: Annotated[
        Text, option("Checkpoint here, and continue from here.", value="DIR", group=_STATE)
    ] = None,
    checkpoint_seconds: Annotated[
        float | None,
        option("How often to checkpoint; 5 seconds by default.", value="S", group=_STATE),
    ] = None,
    output: Annotated[
        Text, option("Also write a snapshot.", "--output", "-o", value="SNAPSHOT", group=_STATE)
    ] = None,
    scores: Annotated[
        Text,
        option(
            "Write each record's score, from before it is learned.", value="PATH|URL", group=_STATE
        ),
    ] = None,
    threshold: shared.Threshold = None,
    publish: Annotated[
        Text, option("Send parameters to a topic at each checkpoint.", value="URL", group=_STATE)
    ] = None,
    metrics_port: Annotated[
        int | None, option("Serve Prometheus metrics on this port.", value="PORT", group=_STATE)
    ] = None,
    metrics_host: Annotated[
        str, option("Their address; by default, loopback.", value="HOST", group=_STATE)
    ] = "127.0.0.1",
    workers: Annotated[
        int | None, option("Share the files among local processes.", value="N", group=_SHARDS)
    ] = None,
    cluster: Annotated[
        Text, option("Share them over this Dask scheduler.", value="ADDRESS", group=_SHARDS)
    ] = None,
    init: Annotated[
        Text, option("Start EM from these parameters.", value="SNAPSHOT", group=_SHARDS)
    ] = None,
    rounds: Annotated[
        int, option("Read the files again for rounds of exact EM.", value="N", group=_SHARDS)
    ] = 0,
    as_json: shared.AsJson = False,
    group: Annotated[
        Text, option("Workers of one group split the partitions.", value="NAME", group=KAFKA)
    ] = None,
    accept_gaps: Annotated[
        bool, option("Go on when messages were deleted unread.", "--accept-gaps", group=KAFKA)
    ] = False,
    **_: Any,
) -> None:
    """Learn models from files or Kafka, each record once."""
    if workers:
        from streamfit_adapters.processes import start_early

        start_early(workers)

    from streamfit.run.api import run_fit
    from streamfit.snapshots.folder import StateFolder
    from streamfit_adapters.cli.display import print_snapshot
    from streamfit_adapters.cli.progress import progress_views

    refuse_overwriting([*sources, scores], output)
    observers = progress_views()
    if publish:
        from streamfit_adapters.kafka import Publisher

        observers.append(Publisher(publish, context.params["kafka_config"]))
    if metrics_port is not None:
        from streamfit_adapters.metrics import Metrics

        observers.append(Metrics(metrics_port, metrics_host))
    handled = ("sources", "output", "as_json", "publish", "metrics_port", "metrics_host")
    snapshot = run_fit(sources, observers=observers, **given(context, but=handled))
    if output:
        snapshot.write(output)
    if scores != "-":
        print_snapshot(snapshot, as_json)
    if rejected := snapshot.header.tally.rejected:
        kept = f"see {StateFolder(state).rejects_file('*')}" if state else "--state keeps them"
        log.warning("%s bad record(s) rejected; %s", f"{rejected:,}", kept)
    if late := snapshot.header.tally.late:
        log.info(
            "%s record(s) came after their period closed, and are only in the totals", f"{late:,}"
        )
