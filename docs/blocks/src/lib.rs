//! Compiles every Rust block of README.md and of docs/*.md, as part of this crate's tests. Nothing
//! calls the blocks, so they are checked and never linked. The crates' own READMEs are doctests.
//!
//! A new page is found by itself, and its blocks are joined into one module of items. A page whose
//! blocks are statements needs a file of its name in `contexts`, such as `cache.rs` for `cache.md`:
//!
//! ```text
//! #![cfg(feature = "mpi")]     // only for a page that needs that feature
//! use firebox::prelude::*;     // and any types that stand for the reader's own
//!
//! fn block(model: nn::Linear, device: Device) -> anyhow::Result<()> {
//!     BLOCK
//!     Ok(())
//! }
//! ```
//!
//! The function comes last, and its parameters are the variables that the page takes for given. It
//! is repeated for each block, as `line_<the block's line>`. A context imports nothing from Firebox
//! but the prelude, so that the page has to show the reader any other import.
#![cfg(test)]

mod markdown;

#[allow(unused, clippy::all)]
#[deny(unused_must_use)]
mod pages {
    include!(concat!(env!("OUT_DIR"), "/pages.rs"));
}

use std::fs;
use std::path::Path;

/// The Rust blocks of a page, which is named from the repository's root.
fn rust_blocks(page: impl AsRef<Path>) -> Vec<markdown::Block> {
    let mut blocks = markdown::blocks(&read(page));
    blocks.retain(|block| block.language.starts_with("rust") || block.language.is_empty());
    blocks
}

fn read(file: impl AsRef<Path>) -> String {
    let path = Path::new("../..").join(file);
    fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

#[test]
fn both_readmes_open_with_the_program_that_the_facades_tests_run() {
    let program = read("crates/firebox/tests/facade/readme/program.rs");
    for page in ["README.md", "crates/firebox/README.md"] {
        assert_eq!(rust_blocks(page)[0].code, program, "{page}");
    }
}

#[test]
fn the_tutorial_shows_the_code_that_its_example_times() {
    let blocks = rust_blocks("docs/tutorial.md").into_iter();
    let shown = blocks.map(|block| block.code);
    let shown = Vec::from_iter(shown.filter(|code| !code.starts_with("fn main")));
    let example = read("crates/firebox/examples/tutorial/page.rs");
    assert_eq!(shown.join("\n"), example);
}

#[test]
fn every_rust_block_of_a_crates_readme_is_a_doctest_without_hidden_lines() {
    let crates = fs::read_dir("../../crates").unwrap();
    let crates = crates.map(|entry| Path::new("crates").join(entry.unwrap().file_name()));
    let mut checked = 0;
    for folder in crates.chain(["benches".into()]) {
        let page = folder.join("README.md");
        if !Path::new("../..").join(&page).exists() {
            continue;
        }
        for block in rust_blocks(&page) {
            let place = format!("{}:{}", page.display(), block.line);
            let is_compiled = ["rust", "rust,no_run"].contains(&block.language.as_str())
                && read(folder.join("src/lib.rs")).contains(r#"include_str!("../README.md")"#)
                && !read(folder.join("Cargo.toml")).contains("doctest = false");
            assert!(is_compiled, "{place} is not compiled");
            // Only rustdoc hides them.
            let is_hidden = |line: &str| line.trim_start().starts_with("# ");
            assert!(!block.code.lines().any(is_hidden), "{place} has a `#` line");
            checked += 1;
        }
    }
    assert!(checked > 0);
}
