#![doc = include_str!("../README.md")]

mod args;
mod backend;
mod config;
mod console;
mod names;
mod plan;
mod protocol;
mod runner;
mod suite;
mod suites;

use std::process::ExitCode;

use clap::Parser;

use crate::args::{Args, Role};
use crate::console::{eprint, print};
use crate::plan::Plan;

#[global_allocator]
static HEAP: firebox_measure::CountingAllocator = firebox_measure::CountingAllocator;

const FAILED: u8 = 1;
const WRONG_CALL: u8 = 2;

fn main() -> ExitCode {
    let args = Args::parse();
    let outcome = match args.role {
        Some(Role::Worker) => suite::serve(&suites::all()).map_err(|error| (FAILED, error)),
        Some(Role::Probe) => {
            backend::probe::serve(args.device.as_deref()).map_err(|error| (FAILED, error))
        }
        Some(Role::Rank) => suites::serve_rank().map_err(|error| (FAILED, error)),
        None => bench(&args),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err((status, error)) => {
            eprint(&format!("error: {error:#}"));
            ExitCode::from(status)
        }
    }
}

fn bench(args: &Args) -> Result<(), (u8, anyhow::Error)> {
    let wrong_call = |error| (WRONG_CALL, error);
    if args.list {
        print(&plan::listing());
        return Ok(());
    }
    let mut plan = Plan::resolve(args).map_err(wrong_call)?;
    if args.dry_run {
        print(&plan.to_string());
        return Ok(());
    }
    let out = runner::OutFolder::claim(&args.out).map_err(wrong_call)?;
    plan.prepare().map_err(wrong_call)?;
    runner::run(&plan, &out).map_err(|error| (FAILED, error))
}
