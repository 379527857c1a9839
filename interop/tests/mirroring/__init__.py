"""Copying between clusters. A package, so that its tests alone share the Kafka brokers."""
