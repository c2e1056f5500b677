//! The image, Compose, the chart and CI runners.

pub(crate) mod cluster;
pub(crate) mod programs;
