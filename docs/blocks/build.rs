//! Writes a module for each page, with the page's Rust blocks in it. `src/lib.rs` has the rules.

#[path = "src/markdown.rs"]
mod markdown;

use std::path::{Path, PathBuf};
use std::{env, fs};

use markdown::Block;

/// Any other name, such as `rust,ignore`, `rs` or none, could hide Rust from the compiler.
const LANGUAGES: [&str; 7] = ["rust", "python", "sh", "toml", "yaml", "json", "text"];
const FUNCTION: &str = "fn block(";
const PLACE: &str = "BLOCK";

/// The items of a page's module.
fn module(blocks: &[Block], context: &str) -> String {
    let Some(function) = context.find(FUNCTION) else {
        let code = blocks.iter().map(|block| block.code.as_str());
        return String::from_iter([context].into_iter().chain(code));
    };
    let (items, function) = context.split_at(function);
    assert!(function.contains(PLACE), "no {PLACE} in:\n{function}");
    let functions = blocks.iter().map(|block| {
        let named = function.replacen(FUNCTION, &format!("fn line_{}(", block.line), 1);
        named.replacen(PLACE, &format!("{{\n{}}}", block.code), 1)
    });
    String::from_iter([items.to_owned()].into_iter().chain(functions))
}

fn main() -> std::io::Result<()> {
    println!("cargo::rerun-if-changed=..");
    println!("cargo::rerun-if-changed=../../README.md");
    let mut pages = vec![PathBuf::from("../../README.md")];
    for entry in fs::read_dir("..")? {
        pages.push(entry?.path());
    }
    pages.retain(|path| path.extension().is_some_and(|it| it == "md"));
    pages.sort();

    let out = PathBuf::from(env::var_os("OUT_DIR").expect("Cargo sets it"));
    let mut modules = String::new();
    for page in pages {
        let file = page.file_name().unwrap_or_default().to_string_lossy();
        let mut blocks = markdown::blocks(&fs::read_to_string(&page)?);
        for Block { language, line, .. } in &blocks {
            if !LANGUAGES.contains(&language.as_str()) {
                println!(
                    "cargo::error={file}:{line}: the language `{language}` is none of {LANGUAGES:?}"
                );
            }
        }
        blocks.retain(|block| block.language == "rust");
        let context = Path::new("contexts").join(&*file).with_extension("rs");
        let context = match context.exists() {
            true => fs::read_to_string(context)?,
            false => String::new(),
        };
        // A file for each page, so that the compiler's errors name it.
        let path = out.join(format!("{file}.rs"));
        fs::write(&path, module(&blocks, &context))?;
        let name = file.to_lowercase().replace(['-', '.'], "_");
        modules += &format!("#[path = {path:?}]\nmod {name};\n");
    }
    fs::write(out.join("pages.rs"), modules)
}
