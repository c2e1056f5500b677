//! Running agents, single calls and diagnosis.
