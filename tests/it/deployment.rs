//! The image, Compose, the chart and CI runners.

pub(crate) mod cluster;
mod programs;
