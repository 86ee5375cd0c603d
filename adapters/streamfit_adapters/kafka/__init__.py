"""Live feeds from Apache Kafka, with each record counted once. See docs/kafka.md."""

from streamfit_adapters.kafka.output import KafkaScores
from streamfit_adapters.kafka.publishing import Publisher, merge_published, read_published
from streamfit_adapters.kafka.settings import KafkaOptions
from streamfit_adapters.kafka.source import KafkaSource

__all__ = [
    "KafkaOptions",
    "KafkaScores",
    "KafkaSource",
    "Publisher",
    "merge_published",
    "read_published",
]
