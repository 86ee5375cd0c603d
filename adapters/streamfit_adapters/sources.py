"""From what a user names as a source to the `Source` that reads it."""

import dataclasses
import os
from typing import Any, TypeGuard

from streamfit.errors import UsageError, unknown
from streamfit.run.source import Source


def open_source(
    source: Any, workers: int | None = None, cluster: Any = None, **options: Any
) -> Source:
    """A source, with the engine that is to fit its pieces if it is shared among workers."""
    opened = source if isinstance(source, Source) else _open(source, options)
    if workers is not None or cluster is not None:
        from streamfit_adapters.engines import give_engine

        give_engine(opened, workers, cluster)
    return opened


def _open(source: Any, options: dict[str, Any]) -> Source:
    """Records in memory; or paths, globs and URLs, with `FileOptions` or `KafkaOptions`."""
    names = source if isinstance(source, list | tuple) else [source]
    if not names:
        raise UsageError("the source is an empty list")
    if any(map(is_kafka, names)):
        from streamfit_adapters.kafka import KafkaOptions, KafkaSource

        if not all(map(is_kafka, names)):
            raise UsageError("one run reads either files or Kafka; `merge` joins their results")
        options.pop("follow", None)  # as a topic is, unless told otherwise
        return KafkaSource(names, _filled(KafkaOptions, options))
    options.pop("kafka_config", None)  # it is for the outputs
    if not all(isinstance(name, str | os.PathLike) for name in names):
        from streamfit_adapters.engines import open_frame
        from streamfit_adapters.memory import MemorySource

        for name in options:
            raise unknown("option for this source:", name, ())
        return open_frame(source) or MemorySource(source)
    from streamfit_adapters.files import FileOptions, FileSource

    return FileSource([os.fspath(name) for name in names], _filled(FileOptions, options))


def is_kafka(name: object) -> TypeGuard[str]:
    return isinstance(name, str) and name.startswith("kafka://")


def _filled(options_class: Any, options: dict[str, Any]) -> Any:
    known = [field.name for field in dataclasses.fields(options_class)]
    for name in options.keys() - known:
        raise unknown("option for this source:", name, known)
    return options_class(**options)
