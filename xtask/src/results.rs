//! `cargo xtask results`: renders results files into the results page, between its two marks.

use std::ffi::OsString;
use std::fs;
use std::path::Path;
use std::process::Stdio;

use crate::command::{Result, cargo};

const PAGE: &str = "../docs/results.md";
const BEGIN: &str = "<!-- `cargo xtask results` writes everything from here to the next mark. -->";
const END: &str = "<!-- End of what `cargo xtask results` writes. -->";

pub fn run(files: &[OsString]) -> Result<()> {
    let report = cargo()
        .args(["run", "--quiet", "--package", "firebox-cli", "--"])
        .args(["report", "--format", "summary"])
        .args(files)
        .stderr(Stdio::inherit())
        .output()
        .map_err(|error| format!("cannot start cargo: {error}"))?;
    if !report.status.success() {
        return Err("`firebox report` failed, so the page is unchanged".into());
    }
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(PAGE);
    let named = |error| format!("{}: {error}", path.display());
    let page = fs::read_to_string(&path).map_err(named)?;
    let page = with_figures(&page, &String::from_utf8(report.stdout)?)
        .ok_or_else(|| format!("{} lacks the lines {BEGIN} and {END}", path.display()))?;
    Ok(fs::write(&path, page).map_err(named)?)
}

fn with_figures(page: &str, figures: &str) -> Option<String> {
    let (before, rest) = page.split_once(BEGIN)?;
    let (_, after) = rest.split_once(END)?;
    Some(format!("{before}{BEGIN}\n\n{figures}\n{END}{after}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn new_figures_replace_the_old_and_spare_the_text_around_them() {
        let page = format!("# Results\n\n{BEGIN}\n\nold\n\n{END}\n\n## Biases\n");
        let expected = page.replace("old", "new");
        assert_eq!(with_figures(&page.replace(END, ""), "new\n"), None);
        assert_eq!(with_figures(&page, "new\n"), Some(expected));
        assert_eq!(with_figures("# Results\n", "new\n"), None);
    }
}
