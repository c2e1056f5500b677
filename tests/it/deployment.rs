//! The image, Compose, the chart and CI runners.
