//! `Metrics` on Prometheus.
