"""Live feeds from Apache Kafka, with each record counted once. See docs/kafka.md."""

from streamfit_adapters.kafka.settings import KafkaOptions
from streamfit_adapters.kafka.source import KafkaSource

__all__ = ["KafkaOptions", "KafkaSource"]
