//! A disk that fails on cue, and knows what a power cut could leave of its files.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs::{self, File, TryLockError};
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::MutexGuard;

use rand::RngExt;
use rand::rngs::StdRng;

use crate::folder::{Disk, RealDisk};
use crate::sync::Mutex;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// One operation fails.
    Error,
    /// That operation and all later ones fail, as if the process had died.
    Death,
}

#[derive(Default)]
struct Inode {
    bytes: Vec<u8>,
    synced: usize,
    /// What a failed sync gave up on: later syncs succeed without writing it.
    abandoned: Range<usize>,
}

#[derive(Default)]
pub struct Sim {
    pub operations: usize,
    pub fault: Option<(usize, Fault)>,
    pub refuses_locks: bool,
    /// The error number that every sync of a folder fails with.
    pub refuses_folder_syncs: Option<i32>,
    /// From this operation on, no file can be made or grow.
    pub full_from: Option<usize>,
    inodes: Vec<Inode>,
    names: BTreeMap<OsString, usize>,
    synced_names: BTreeMap<OsString, usize>,
    /// Those since the folder was last synced.
    renames: Vec<[OsString; 2]>,
}

impl Sim {
    pub fn is_dead(&self) -> bool {
        matches!(self.fault, Some((at, Fault::Death)) if self.operations > at)
    }

    fn step(&mut self) -> io::Result<()> {
        self.operations += 1;
        if self.is_dead() || self.fault.is_some_and(|(at, _)| self.operations == at + 1) {
            return Err(io::ErrorKind::StorageFull.into());
        }
        Ok(())
    }

    /// A step that needs free space.
    fn grow(&mut self) -> io::Result<()> {
        self.step()?;
        match self.full_from.is_some_and(|at| self.operations > at) {
            true => Err(io::ErrorKind::StorageFull.into()),
            false => Ok(()),
        }
    }

    fn inode(&mut self, path: &Path) -> &mut Inode {
        &mut self.inodes[self.names[&name(path)]]
    }

    /// Writes into `folder` one of the states that a power cut could leave.
    pub fn cut_power(&self, folder: &Path, rng: &mut StdRng) {
        let names: BTreeSet<_> = self.names.keys().chain(self.synced_names.keys()).collect();
        let renamed: Vec<bool> = self.renames.iter().map(|_| rng.random()).collect();
        for name in names {
            // A rename is atomic, so both of its names share one fate.
            let rename = self.renames.iter().rposition(|pair| pair.contains(name));
            let listing = if rename.map_or_else(|| rng.random(), |rename| renamed[rename]) {
                &self.names
            } else {
                &self.synced_names
            };
            let Some(&inode) = listing.get(name) else {
                continue;
            };
            let inode = &self.inodes[inode];
            let mut bytes = inode.bytes.clone();
            bytes[inode.abandoned.clone()].fill(0);
            match rng.random_range(0..4) {
                0 => bytes.truncate(inode.synced),
                1 => bytes.truncate(rng.random_range(inode.synced..=inode.bytes.len())),
                2 => {
                    for sector in bytes[inode.synced..].chunks_mut(64) {
                        if rng.random_ratio(1, 3) {
                            sector.fill(rng.random::<u8>() & 0x81);
                        }
                    }
                }
                _ => {}
            }
            fs::write(folder.join(name), bytes).unwrap();
        }
    }
}

fn name(path: &Path) -> OsString {
    path.file_name().unwrap().to_owned()
}

/// Changes real files, for the store to read, and keeps the books on what was synced.
#[derive(Default)]
pub struct SimDisk(Mutex<Sim>);

impl SimDisk {
    pub fn sim(&self) -> MutexGuard<'_, Sim> {
        self.0.lock()
    }
}

impl Disk for SimDisk {
    fn create(&self, path: &Path, models: &[fs::Metadata]) -> io::Result<File> {
        let mut sim = self.sim();
        sim.grow()?;
        let file = RealDisk.create(path, models)?;
        let inode = sim.inodes.len();
        sim.inodes.push(Inode::default());
        sim.names.insert(name(path), inode);
        Ok(file)
    }

    fn append(&self, path: &Path, file: &File, bytes: &[u8]) -> io::Result<()> {
        let mut sim = self.sim();
        let was_dead = sim.is_dead();
        let result = sim.grow();
        let written = match result {
            Ok(()) => bytes,
            Err(_) if was_dead => &[],
            Err(_) => &bytes[..bytes.len() * (sim.operations % 4) / 4],
        };
        RealDisk.append(path, file, written)?;
        sim.inode(path).bytes.extend(written);
        result
    }

    fn sync(&self, path: &Path, _file: &File) -> io::Result<()> {
        let mut sim = self.sim();
        let (result, is_dead) = (sim.step(), sim.is_dead());
        let inode = sim.inode(path);
        match result {
            Ok(()) => inode.synced = inode.bytes.len(),
            Err(_) if is_dead => {}
            Err(_) => inode.abandoned = inode.synced..inode.bytes.len(),
        }
        result
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut sim = self.sim();
        sim.step()?;
        let inode = sim.names.remove(&name(from)).unwrap();
        sim.names.insert(name(to), inode);
        sim.renames.push([name(from), name(to)]);
        RealDisk.rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let mut sim = self.sim();
        sim.step()?;
        sim.names.remove(&name(path));
        RealDisk.remove(path)
    }

    fn sync_folder(&self, _path: &Path) -> io::Result<()> {
        let mut sim = self.sim();
        sim.step()?;
        if let Some(number) = sim.refuses_folder_syncs {
            return Err(io::Error::from_raw_os_error(number));
        }
        sim.synced_names = sim.names.clone();
        sim.renames.clear();
        Ok(())
    }

    fn try_lock(&self, file: &File) -> Result<(), TryLockError> {
        if self.sim().refuses_locks {
            return Err(TryLockError::Error(io::ErrorKind::Unsupported.into()));
        }
        RealDisk.try_lock(file)
    }
}
