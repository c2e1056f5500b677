//! Header values, OAuth and the stores.
