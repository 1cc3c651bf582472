"""Kafka, codecs, files and the state store."""
