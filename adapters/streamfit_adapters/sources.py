"""From what a user names as a source to the `Source` that reads it."""

import dataclasses
import os
from typing import Any, TypeGuard

from streamfit.errors import UsageError, unknown
from streamfit.run.source import Source


def open_source(source: Any, **options: Any) -> Source:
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
        from streamfit_adapters.memory import MemorySource

        for name in options:
            raise unknown("option for this source:", name, ())
        return MemorySource(source)
    from streamfit_adapters.files import FileOptions, FileSource

    return FileSource([os.fspath(name) for name in names], _filled(FileOptions, options))


def is_kafka(name: object) -> TypeGuard[str]:
    return isinstance(name, str) and name.startswith("kafka://")


def _filled(options_class: Any, options: dict[str, Any]) -> Any:
    known = [field.name for field in dataclasses.fields(options_class)]
    for name in options.keys() - known:
        raise unknown("option for this source:", name, known)
    return options_class(**options)
