//! OAuth and the stores.
