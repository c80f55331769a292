//! Another process, mostly a Python script, that is measured in alternation with our code.

use std::cell::{Cell, RefCell};
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use firebox_measure::Span;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tempfile::NamedTempFile;

/// The reason on a peer's rows in a run without `--peers`.
pub(super) const NO_PEERS: &str = "pass --peers PYTHON, a Python with PyTorch and NumPy \
                            (conda-forge's pytorch-cpu, or `pip install torch numpy`)";

/// Longer than any OpenMP runtime spins.
const LONGEST_SETTLING: Duration = Duration::from_millis(250);

/// A running program. It reads one JSON request a line from standard input, answers each with one
/// JSON line on standard output, and ends when its input does.
pub struct Peer {
    /// The PyTorch device that stands against the suite's.
    pub device: &'static str,
    process: RefCell<(Child, BufReader<ChildStdout>)>,
    errors: NamedTempFile,
    script: Option<NamedTempFile>,
    awake: Awake,
}

impl Peer {
    pub(super) fn script(
        mut python: Command,
        source: &str,
        scratch: &Path,
        awake: &Awake,
    ) -> Result<Self> {
        let mut script = tempfile::Builder::new()
            .suffix(".py")
            .tempfile_in(scratch)?;
        script.write_all(source.as_bytes())?;
        python.arg("-u").arg(script.path());
        let mut peer = Self::start(python, scratch, awake)?;
        peer.script = Some(script);
        Ok(peer)
    }

    pub(super) fn start(mut command: Command, scratch: &Path, awake: &Awake) -> Result<Self> {
        let errors = NamedTempFile::new_in(scratch)?;
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(errors.reopen()?)
            .spawn()
            .with_context(|| format!("cannot start {}", command.get_program().display()))?;
        let answers = BufReader::new(child.stdout.take().context("the peer has no output")?);
        Ok(Self {
            device: "cpu",
            process: RefCell::new((child, answers)),
            errors,
            script: None,
            awake: awake.clone(),
        })
    }

    /// Sends `request` and waits for the answer. If the script ended, the error quotes its last words.
    pub fn ask<T: DeserializeOwned>(&self, request: &Value) -> Result<T> {
        let (child, answers) = &mut *self.process.borrow_mut();
        let requests = child.stdin.as_mut().context("the peer has ended")?;
        let mut answer = String::new();
        if requests
            .write_all(format!("{request}\n").as_bytes())
            .is_err()
            || answers.read_line(&mut answer)? == 0
        {
            let status = child.wait()?;
            let errors = std::fs::read(self.errors.path())?;
            let errors = String::from_utf8_lossy(&errors);
            let last_words = errors.lines().last().unwrap_or("no message");
            bail!("the peer ended ({status}): {last_words}");
        }
        self.awake.0.set(Some(child.id()));
        serde_json::from_str(&answer)
            .with_context(|| format!("the peer answered `{}`", answer.trim()))
    }

    /// For a request whose answer is the nanoseconds of the work, which the script has checked.
    pub fn time(&self, span: &mut Span, request: &Value) -> Result<()> {
        span.record(Duration::from_nanos(self.ask(request)?));
        Ok(())
    }

    /// Closes its input and waits, so that a launcher can remove its files. Dropping kills it.
    pub fn finish(mut self) -> Result<()> {
        let status = self.process.get_mut().0.wait()?;
        ensure!(status.success(), "the peer ended with {status}");
        Ok(())
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        let (child, ..) = self.process.get_mut();
        let _ = child.kill();
        let _ = child.wait();
    }
}

/// The process of the peer that answered last. PyTorch's OpenMP threads spin for some milliseconds
/// after their work, on the cores that the next subject is timed on.
#[derive(Clone, Default)]
pub(super) struct Awake(Rc<Cell<Option<u32>>>);

impl Awake {
    /// Waits until none of its threads runs. Call it between turns, never between one peer's
    /// samples: a short step of PyTorch's takes four times as long when it has just slept.
    pub(super) fn settle(&self) {
        let Some(process) = self.0.take() else { return };
        let start = Instant::now();
        while start.elapsed() < LONGEST_SETTLING {
            let Ok(threads) = std::fs::read_dir(format!("/proc/{process}/task")) else {
                return std::thread::sleep(LONGEST_SETTLING / 10);
            };
            let mut states =
                (threads.flatten()).flat_map(|it| std::fs::read_to_string(it.path().join("stat")));
            if !states.any(|state| state.contains(") R ")) {
                return;
            }
            std::thread::yield_now();
        }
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
