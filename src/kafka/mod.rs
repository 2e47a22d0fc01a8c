//! `Cluster` on Kafka.
