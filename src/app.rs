//! Wiring, reload, shutdown and diagnosis.
