"""From text to columns: what the readers of files and of Kafka share."""
