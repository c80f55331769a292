//! `cargo xtask packages`: proves that the archives hold all that the crates need.

use crate::command::{Result, cargo, succeed};

/// Cargo unpacks each archive and builds it against the other archives, not against the checkout.
pub fn run() -> Result<()> {
    succeed(
        cargo()
            .args(["package", "--workspace", "--allow-dirty"])
            .args(["--exclude", "xtask", "--exclude", "firebox-doc-blocks"])
            // An archive leaves the workspace's profiles behind.
            .env("CARGO_PROFILE_DEV_DEBUG", "false"),
    )
}
