//! The Connectors page.
