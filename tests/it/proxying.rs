//! Calls through the sidecar.
