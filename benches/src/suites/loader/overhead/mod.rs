//! `loader-overhead`: whether the loader, left to itself, ever loses to no loader or to Burn's.

mod overlap;
mod short_steps;
mod sizes;
mod targets;
mod versus_burn;

use anyhow::Result;

use crate::suite::{Context, Limits, Suite};
pub use sizes::Overhead;

impl Suite for Overhead {
    const NAME: &'static str = "loader-overhead";
    const TITLE: &'static str = "What the loader costs";
    const ABOUT: &'static str = "An epoch with our loader beside Burn's and beside synchronous loading: feeding long \
        and short steps, and loading alone. Then how close it comes to hiding all of the loading, or all of the step.";
    const ON_BACKENDS: bool = true;
    /// The overlap needs a free core, and ndarray's matrix products have threads apart from rayon's.
    const ENVIRONMENT: &'static [(&'static str, &'static str)] = &[("MATMUL_NUM_THREADS", "1")];

    fn limit(&self, limits: &mut Limits) {
        self.large().limit(limits);
        limits
            .count("small_samples", self.small_samples, 1..=10_000_000)
            .count("small_features", self.small_features, 1..=65_536)
            .memory(
                "small_samples",
                &[3, self.small_samples, self.small_features, size_of::<f32>()],
            )
            .count("hidden", self.hidden, 1..=4096)
            .counts("workers", &self.workers, 0..=256)
            // The warm-up must reach the first replay.
            .count("tiny_steps", self.tiny_steps, 6..=100_000)
            .count("probe_steps", self.probe_steps, 6..=10_000)
            .count("epochs", self.epochs, 1..=1000)
            .count("short_epochs", self.short_epochs, 1..=1000);
    }

    fn run(&self, cx: &Context) -> Result<()> {
        self.beside_burn(cx);
        self.short_steps(cx);
        // Last, because it leaves this thread's steps on one core for good.
        self.overlap(cx)
    }
}
