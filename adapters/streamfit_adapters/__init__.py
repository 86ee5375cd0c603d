"""The outside world: files, Kafka, clusters, other libraries and the command line."""
