//! Latency recording, summaries, intervals and comparisons.
