//! The admin port: health, metrics and the Connectors page.
