//! The device, scratch space and peers of one suite on one backend.

use std::cell::RefCell;
use std::process::Command;

use anyhow::{Context as _, Result};
use burn::tensor::Device;
use firebox_report::Row;
use serde_json::json;
use tempfile::TempDir;

use super::peer::{Awake, NO_PEERS, Peer};
use crate::args::Inputs;
use crate::backend::Backend;
use crate::protocol::{Link, Order};

/// The kinds of device that targets are set for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hardware {
    Cpu,
    Gpu,
    SoftwareAdapter,
}

/// What a suite runs with.
pub struct Context {
    /// The backend's device, without autodiff; flex in a suite that runs once in all.
    pub device: Device,
    pub hardware: Hardware,
    pub(super) order: Order,
    pub(super) link: Link,
    pub(super) begun: RefCell<Vec<String>>,
    pub(super) awake: Awake,
    params: &'static [&'static str],
}

impl Context {
    pub(super) fn new(order: Order, link: Link, params: &'static [&'static str]) -> Result<Self> {
        let backend = order.backend.unwrap_or(Backend::Flex);
        Ok(Self {
            device: backend.open(order.adapter.as_deref())?,
            hardware: match backend {
                Backend::Wgpu if order.software => Hardware::SoftwareAdapter,
                Backend::Wgpu => Hardware::Gpu,
                _ => Hardware::Cpu,
            },
            order,
            link,
            begun: RefCell::default(),
            awake: Awake::default(),
            params,
        })
    }

    /// A row of this suite and backend, with the suite's sizes.
    pub fn row(&self, case: &str, subject: &str) -> Row {
        let sized = |row: Row, key: &&str| row.param(*key, self.order.sizes.get(*key));
        self.params
            .iter()
            .fold(self.order.row(case, subject), sized)
    }

    /// The backend, or `None` in a suite that runs once in all.
    pub fn backend(&self) -> Option<Backend> {
        self.order.backend
    }

    /// The files that the command line named.
    pub fn inputs(&self) -> &Inputs {
        &self.order.inputs
    }

    /// A new folder on the output folder's file system, removed when dropped.
    pub fn scratch(&self) -> Result<TempDir> {
        let scratch = &self.order.scratch;
        TempDir::new_in(scratch)
            .with_context(|| format!("cannot make a folder in {}", scratch.display()))
    }

    /// Starts a Python script from its source, or says why there is none.
    pub fn peer(&self, script: &str) -> Result<Result<Peer, &'static str>> {
        self.peer_under(|python| python, script)
    }

    /// A [`Self::peer`] whose command goes through `launcher`.
    pub fn peer_under(
        &self,
        launcher: impl FnOnce(Command) -> Command,
        script: &str,
    ) -> Result<Result<Peer, &'static str>> {
        let Some(python) = &self.order.inputs.peers else {
            return Ok(Err(NO_PEERS));
        };
        let command = launcher(Command::new(python));
        Peer::script(command, script, &self.order.scratch, &self.awake).map(Ok)
    }

    /// Starts any program that answers as a peer does.
    pub fn process(&self, command: Command) -> Result<Peer> {
        Peer::start(command, &self.order.scratch, &self.awake)
    }

    /// A [`Self::peer`] with PyTorch, on the suite's kind of device and with as many threads. Its
    /// answer to `setup` tells whether it has CUDA.
    pub fn torch(&self, script: &str) -> Result<Result<Peer, &'static str>> {
        if self.hardware == Hardware::SoftwareAdapter {
            return Ok(Err("PyTorch does not run on a software adapter"));
        }
        let mut peer = self.peer(script)?;
        if let Ok(peer) = &mut peer {
            let has_cuda: bool =
                peer.ask(&json!({"do": "setup", "threads": rayon::current_num_threads()}))?;
            if self.hardware == Hardware::Gpu {
                if !has_cuda {
                    return Ok(Err("this PyTorch has no CUDA device to set against wgpu"));
                }
                peer.device = "cuda";
            }
        }
        Ok(peer)
    }
}
