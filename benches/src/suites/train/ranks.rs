//! `ranks`: a step on two MPI ranks, beside one rank and PyTorch's `DistributedDataParallel`.

use std::path::Path;
use std::process::Command;

use burn::tensor::Device;
use firebox_ranks::Ranks;

use super::SCRIPT;
use super::entrant::{Entrant, check_losses, check_without_dropout};
use super::shape::Shape;
use super::trainers::{Task, Trainer};
use crate::args::{Inputs, own_command};
use crate::console::print;
use crate::suite::prelude::*;

const RANKS: usize = 2;
const WARMUP: usize = 2;
const ONE: &str = "one-rank";
const DDP: &str = "pytorch-ddp";
const NO_MPI: &str = "the suite `ranks` needs a runner that is built with `--features mpi`";
const EFFICIENCY: Goal = Goal::speedup(
    "ranks-efficiency",
    &[ONE],
    "Samples a second on two ranks ÷ twice that on one",
);
const VS_DDP: Goal = Goal::speedup(
    "ranks-vs-ddp",
    &[DDP],
    "The step time of PyTorch's DDP over Gloo ÷ ours, both on two ranks",
);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TwoRanks {
    encoder: Shape,
    lora: Shape,
    samples: usize,
}

impl Suite for TwoRanks {
    const NAME: &str = "ranks";
    const TITLE: &str = "Two ranks";
    const ABOUT: &str = "A training step on two MPI ranks with one thread each, beside the same \
        batch on one rank, and beside PyTorch's `DistributedDataParallel` over Gloo.";
    const ON_BACKENDS: bool = false;
    const PARAMS: &[&str] = &[];

    fn limit(&self, limits: &mut Limits) {
        for (name, shape) in self.shapes() {
            shape.limit(name, limits);
            let can_split = shape.batch.is_multiple_of(RANKS) && shape.channels.is_empty();
            limits.require(name, can_split, "needs an even `batch`, and no `channels`");
        }
    }

    fn runs_unasked(_: &Inputs) -> bool {
        cfg!(feature = "mpi")
    }

    fn check_inputs(_: &[Self], _: &Inputs) -> Result<()> {
        cfg!(feature = "mpi").then_some(()).context(NO_MPI)
    }

    fn run(&self, cx: &Context) -> Result<()> {
        for (name, shape) in self.shapes() {
            cx.case(name, |case| self.measure(case, task(shape)));
        }
        Ok(())
    }
}

fn task(shape: &Shape) -> Task<'_> {
    Task {
        shape,
        clips: true,
        is_fused: true,
    }
}

impl TwoRanks {
    fn shapes(&self) -> [(&'static str, &Shape); 2] {
        [("encoder", &self.encoder), ("lora", &self.lora)]
    }

    fn measure(&self, case: &Case, task: Task) -> Result<()> {
        let (cx, scratch) = (case.cx, case.cx.scratch()?);
        let pipes = [FIREBOX, DDP].map(|name| scratch.path().join(name));
        let made = Command::new("mkfifo").args(&pipes).status()?;
        ensure!(made.success(), "mkfifo ended with {made}");
        let [one, two] = [
            own_command("rank")?,
            relayed(&pipes[0], own_command("rank")?),
        ];
        let mut peers = vec![
            (ONE, cx.process(mpirun(1, one))?),
            (FIREBOX, cx.process(mpirun(RANKS, two))?),
        ];
        match cx.peer_under(|python| mpirun(RANKS, relayed(&pipes[1], python)), SCRIPT)? {
            Ok(torch) => {
                torch.ask::<()>(&json!({"do": "join", "file": scratch.path().join("ranks")}))?;
                peers.push((DDP, torch));
            }
            Err(reason) => case.skip(DDP, reason),
        }
        let entrants = |task: Task| -> Result<Vec<_>> {
            (peers.iter())
                .map(|(name, peer)| Ok(Entrant::new(name, task.on_peer(name, peer)?)))
                .collect()
        };
        check_without_dropout(case, task, entrants)?;
        case.describe(|row| row.param("model", task.shape));
        let mut entrants = entrants(task)?;
        let _ = case.compare(
            case.in_turns(self.samples).warmup(WARMUP),
            entrants.iter_mut().map(Entrant::subject),
            &[EFFICIENCY.on_ranks(RANKS).of(0.85), VS_DDP.of(2.0)],
        )?;
        check_losses(&entrants, task.shape.dropout > 0.0, WARMUP + self.samples)?;
        drop(entrants);
        peers.into_iter().try_for_each(|(_, peer)| peer.finish())
    }
}

/// `mpirun` gives its input to rank 0, which copies it into `pipe` for rank 1. So between their turns
/// both sleep in a read, and not in a collective that takes a core from the next subject.
fn relayed(pipe: &Path, program: Command) -> Command {
    let relay = r#"[ "$OMPI_COMM_WORLD_RANK" = 0 ] && exec "$@" < <(tee "$0"); exec "$@" <"$0""#;
    let mut command = Command::new("bash");
    (command.args(["-c", relay]).arg(pipe))
        .arg(program.get_program())
        .args(program.get_args());
    command
}

fn mpirun(ranks: usize, program: Command) -> Command {
    let mut command = Command::new("mpirun");
    command
        .args("--quiet --oversubscribe --bind-to none -n".split(' '))
        .arg(ranks.to_string())
        .arg(program.get_program())
        .args(program.get_args())
        .env("RAYON_NUM_THREADS", "1")
        // A container's only user is often root.
        .env("OMPI_ALLOW_RUN_AS_ROOT", "1")
        .env("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1");
    if cfg!(target_os = "linux") {
        command.env("GLOO_SOCKET_IFNAME", "lo");
    }
    command
}

/// What [`Task::on_peer`] asks.
#[derive(Deserialize)]
#[serde(tag = "do", rename_all = "lowercase")]
enum Request {
    Start { shape: Shape },
    Sample,
}

/// The process of one rank, which answers as PyTorch's script does.
pub fn serve_rank() -> Result<()> {
    let ranks = world()?;
    let mut run: Option<(Trainer, u32)> = None;
    for line in std::io::stdin().lines() {
        let answer = match serde_json::from_str(&line?)? {
            Request::Start { shape } => {
                let trainer = task(&shape).on_rank(FIREBOX, &Device::flex(), Hardware::Cpu, &ranks);
                run = Some((trainer?, shape.steps as u32));
                json!(null)
            }
            Request::Sample => {
                let (trainer, steps) = run.as_mut().context("no run has been started")?;
                ranks.barrier()?;
                let all = ranks.gather(&trainer()?)?;
                let slowest = all
                    .iter()
                    .map(|(time, _)| (*time * *steps).as_nanos())
                    .max();
                let loss = all.iter().map(|(_, loss)| loss).sum::<f64>() / all.len() as f64;
                json!((slowest, loss))
            }
        };
        if ranks.is_first() {
            print(&format!("{answer}\n"));
        }
    }
    Ok(())
}

fn world() -> Result<Ranks> {
    #[cfg(feature = "mpi")]
    return Ok(firebox_mpi::world()?);
    #[cfg(not(feature = "mpi"))]
    anyhow::bail!(NO_MPI)
}
