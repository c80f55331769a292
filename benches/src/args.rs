//! The command line.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use clap::{Parser, ValueEnum};
use serde::{Deserialize, Serialize};

/// Measures Firebox beside Burn's own parts, LMDB and PyTorch, and writes a report.
#[derive(Debug, Default, Parser)]
#[command(
    version,
    after_help = "Exit status: 0 done; 1 a wrong answer or a failed case; 2 a wrong call or config.\n\
                  A missed speed target is shown in the report and does not fail the run."
)]
pub struct Args {
    /// The sizes to run: smoke, default or full
    #[arg(long, value_name = "NAME")]
    pub profile: Option<String>,
    /// A TOML file with the keys that differ from the profile
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Run only these suites
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    pub suite: Vec<String>,
    /// Leave out these suites
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    pub skip: Vec<String>,
    /// Run only on these of ndarray, flex and wgpu
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    pub backend: Vec<String>,
    /// The wgpu adapter, by a part of the name that --list shows
    #[arg(long, value_name = "NAME")]
    pub device: Option<String>,
    /// The folder that receives results.json, report.md and report.html
    #[arg(long, value_name = "DIR", default_value = "target/bench")]
    pub out: PathBuf,
    /// Show the suites and the adapters
    #[arg(long)]
    pub list: bool,
    /// Print the resolved plan and measure nothing
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    pub inputs: Inputs,
    #[arg(long, hide = true)]
    pub role: Option<Role>,
}

/// The files and programs that the command line names.
#[derive(Clone, Debug, Default, clap::Args, Serialize, Deserialize)]
pub struct Inputs {
    /// A folder with Fashion-MNIST's IDX files, gzipped or not; adds the finetune suite
    #[arg(long, value_name = "DIR")]
    pub data: Option<PathBuf>,
    /// The safetensors file of timm/resnet18.a1_in1k [default: fetched once from Hugging Face]
    #[arg(long, value_name = "FILE")]
    pub weights: Option<PathBuf>,
    /// Where finetune keeps its feature cache [default: removed after the run]
    #[arg(long, value_name = "DIR")]
    pub cache_dir: Option<PathBuf>,
    /// A Python with PyTorch and NumPy, to measure them too
    #[arg(long, value_name = "PYTHON")]
    pub peers: Option<PathBuf>,
}

/// What the runner asks of a copy of itself.
#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Role {
    Worker,
    Probe,
    Rank,
}

/// This program in another role.
pub fn own_command(role: &str) -> Result<Command> {
    let mut command =
        Command::new(std::env::current_exe().context("cannot find the runner's own file")?);
    command.args(["--role", role]);
    Ok(command)
}
