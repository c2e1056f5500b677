//! Metrics, traces, logs and the audit line.
