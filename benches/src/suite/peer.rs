//! A Python script that is measured in alternation with our code.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};

use anyhow::{Context, Result, bail};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tempfile::NamedTempFile;

/// The reason on a peer's rows in a run without `--peers`.
pub const NO_PEERS: &str = "pass --peers PYTHON, a Python with PyTorch and NumPy \
                            (conda-forge's pytorch-cpu, or `pip install torch numpy`)";

/// A running script. It reads one JSON request a line from standard input, answers each with one
/// JSON line on standard output, and ends when its input does.
pub struct Peer {
    child: Child,
    requests: ChildStdin,
    answers: BufReader<ChildStdout>,
    errors: NamedTempFile,
    _script: NamedTempFile,
}

impl Peer {
    pub(super) fn start(python: &Path, source: &str, scratch: &Path) -> Result<Self> {
        let mut script = tempfile::Builder::new()
            .suffix(".py")
            .tempfile_in(scratch)?;
        script.write_all(source.as_bytes())?;
        let errors = NamedTempFile::new_in(scratch)?;
        let mut child = Command::new(python)
            .arg("-u")
            .arg(script.path())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(errors.reopen()?)
            .spawn()
            .with_context(|| format!("cannot start {}", python.display()))?;
        let requests = child.stdin.take().context("the peer has no input")?;
        let answers = BufReader::new(child.stdout.take().context("the peer has no output")?);
        Ok(Self {
            child,
            requests,
            answers,
            errors,
            _script: script,
        })
    }

    /// Sends `request` and waits for the answer. If the script ended, the error quotes its last words.
    pub fn ask<T: DeserializeOwned>(&mut self, request: &impl Serialize) -> Result<T> {
        let request = serde_json::to_string(request)? + "\n";
        let mut answer = String::new();
        if self.requests.write_all(request.as_bytes()).is_err()
            || self.answers.read_line(&mut answer)? == 0
        {
            let status = self.child.wait()?;
            let errors = std::fs::read(self.errors.path())?;
            let errors = String::from_utf8_lossy(&errors);
            bail!(
                "the peer ended ({status}): {}",
                errors.lines().last().unwrap_or("no message")
            );
        }
        serde_json::from_str(&answer)
            .with_context(|| format!("the peer answered `{}`", answer.trim()))
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// The versions of what the peers' scripts import, or why `python` cannot run them.
pub fn peer_versions(python: &Path) -> Result<Vec<(String, String)>> {
    let output = Command::new(python)
        .args(["-c", "import numpy, torch; print('numpy', numpy.__version__); print('torch', torch.__version__)"])
        .output()
        .with_context(|| format!("cannot start --peers {}", python.display()))?;
    let text = String::from_utf8_lossy(&output.stdout);
    let pairs = text.lines().filter_map(|line| line.split_once(' '));
    let versions: Vec<_> = pairs
        .filter(|(name, _)| ["numpy", "torch"].contains(name))
        .map(|(name, version)| (name.to_owned(), version.to_owned()))
        .collect();
    if !output.status.success() || versions.len() != 2 {
        let errors = String::from_utf8_lossy(&output.stderr);
        let cause = errors.lines().last().unwrap_or("it printed no versions");
        bail!(
            "{} cannot run the peers ({cause}); {NO_PEERS}",
            python.display()
        );
    }
    Ok(versions)
}
