//! Outgoing HTTP: one set of proxy, CA and redirect settings.
