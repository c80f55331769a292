//! Timing and memory of closures and Burn models.
