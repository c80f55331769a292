//! The files of one checkpoint, and the manifest that vouches for them.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, BufReader, BufWriter, Write},
    path::Path,
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use super::{
    error::{CheckpointError, Result},
    settings::Rates,
};
use crate::mean::Mean;

pub(super) const FORMAT: u32 = 2;

pub(super) const MODEL: &str = "model.safetensors";
pub(super) const OPTIMIZER: &str = "optimizer.safetensors";
pub(super) const GRADIENTS: &str = "gradients.safetensors";
pub(super) const SCHEDULE: &str = "schedule.bpk";
pub(super) const VALUES: &str = "values.cbor";
const PARTS: [&str; 5] = [MODEL, OPTIMIZER, GRADIENTS, SCHEDULE, VALUES];

const MANIFEST: &str = "checkpoint.json";
const MANIFEST_CHECKSUM: &str = "checkpoint.xxh3";

/// Small enough to be still in the cache when it is hashed.
const CHUNK: usize = 1 << 20;

/// Which [metric](crate::Snapshot::metric) is best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Best {
    /// As for a loss.
    Lowest,
    /// As for an accuracy.
    Highest,
}

/// What the user has said about which checkpoints to keep.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct Retention {
    pub keep_last: Option<usize>,
    pub keep_best: Option<Best>,
}

/// Format 1 has only the fields that are not optional, `seed` and `metric`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Manifest {
    pub format: u32,
    pub run: Option<u64>,
    pub batches: u64,
    pub seed: Option<u64>,
    pub group: Option<usize>,
    pub accumulated_batches: usize,
    pub accumulated_weight: f64,
    pub accumulated_loss_scale: Option<f64>,
    pub accumulated_rate: Option<Rates<f64>>,
    pub loss: Option<Mean<f64>>,
    #[serde(default)]
    pub lora_scales: BTreeMap<String, f64>,
    pub schedule: Option<Rates<Vec<f64>>>,
    pub metric: Option<f64>,
    #[serde(default)]
    pub retention: Retention,
    pub files: BTreeMap<String, Digest>,
    /// Of the file of frozen weights that it shares with the run's other checkpoints.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub frozen: Option<Digest>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Digest {
    pub bytes: u64,
    pub xxh3: String,
}

impl Digest {
    /// Of what `fill` writes.
    pub fn of(fill: impl FnOnce(&mut Hashing<io::Sink>) -> io::Result<()>) -> io::Result<Self> {
        let mut hashing = Hashing::new(io::sink());
        fill(&mut hashing).map(|()| hashing.digest())
    }

    /// Reads a file through.
    pub fn verify(&self, path: &Path) -> Result<()> {
        let copy = |out: &mut Hashing<_>| {
            io::copy(&mut BufReader::with_capacity(CHUNK, File::open(path)?), out).map(drop)
        };
        let found = Self::of(copy).map_err(|cause| unreadable(path, cause))?;
        compare(path, &found, self)
    }

    /// The bytes of a file, if they are the right ones.
    pub fn read(&self, path: &Path) -> Result<Vec<u8>> {
        let bytes = read(path)?;
        compare(path, &digest(&bytes), self).map(|()| bytes)
    }
}

/// Other trainers name their folders as we do, and some have a `model.safetensors` too.
pub(super) fn is_ours(folder: &Path) -> bool {
    let has = |file| folder.join(file).try_exists().unwrap_or(true);
    folder.is_dir()
        && [MANIFEST, MANIFEST_CHECKSUM, OPTIMIZER]
            .into_iter()
            .any(has)
}

impl Manifest {
    /// The run that wrote it. Format 1 does not say, so each such checkpoint counts as a run of its own.
    pub fn author(&self) -> u64 {
        let checksums = || String::from_iter(self.files.values().map(|file| file.xxh3.as_str()));
        self.run.unwrap_or_else(|| xxh3_64(checksums().as_bytes()))
    }

    /// Writes one of the checkpoint's files durably, and enters it.
    pub fn add(
        &mut self,
        folder: &Path,
        part: &str,
        fill: impl FnOnce(&mut PartWriter) -> io::Result<()>,
    ) -> Result<()> {
        let digest = write(&folder.join(part), fill)?;
        self.files.insert(part.to_owned(), digest);
        Ok(())
    }

    pub fn write(&self, folder: &Path) -> Result<()> {
        let json = |out: &mut PartWriter| Ok(serde_json::to_writer_pretty(out, self)?);
        let checksum = write(&folder.join(MANIFEST), json)?.xxh3;
        let line = |out: &mut PartWriter| out.write_all(checksum.as_bytes());
        write(&folder.join(MANIFEST_CHECKSUM), line).map(drop)
    }

    pub fn read(folder: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct Version {
            format: u32,
        }

        let path = folder.join(MANIFEST);
        let json = read(&path)?;
        let checksum = read(&folder.join(MANIFEST_CHECKSUM))?;
        if checksum.trim_ascii() != digest(&json).xxh3.as_bytes() {
            let reason = format!("its checksum is not the one in {MANIFEST_CHECKSUM}");
            return Err(CheckpointError::damaged(&path, reason));
        }
        match parse(&path, &json)? {
            Version { format } if format > FORMAT => Err(CheckpointError::NewerFormat {
                path: folder.to_owned(),
                found: format,
                supported: FORMAT,
            }),
            _ => parse(&path, &json),
        }
    }

    /// Reads every file through.
    pub fn verify(&self, folder: &Path) -> Result<()> {
        let mut written = (PARTS.iter()).filter_map(|part| Some((part, self.files.get(*part)?)));
        written.try_for_each(|(part, digest)| digest.verify(&folder.join(part)))
    }

    /// The bytes of a file, if the checkpoint was written with it.
    pub fn part(&self, folder: &Path, part: &str) -> Result<Option<Vec<u8>>> {
        let digest = self.files.get(part);
        digest.map(|it| it.read(&folder.join(part))).transpose()
    }
}

fn parse<T: DeserializeOwned>(path: &Path, json: &[u8]) -> Result<T> {
    serde_json::from_slice(json).map_err(|cause| CheckpointError::damaged(path, cause))
}

fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).map_err(|cause| unreadable(path, cause))
}

/// Any failure but a missing file may pass, so it is no reason to give up on a checkpoint.
fn unreadable(path: &Path, cause: io::Error) -> CheckpointError {
    match cause.kind() {
        io::ErrorKind::NotFound => CheckpointError::damaged(path, "it is missing"),
        _ => CheckpointError::io(path)(cause),
    }
}

fn compare(path: &Path, found: &Digest, expected: &Digest) -> Result<()> {
    let reason = if found.bytes != expected.bytes {
        format!("it has {} bytes, not {}", found.bytes, expected.bytes)
    } else if found.xxh3 != expected.xxh3 {
        format!("its checksum is {}, not {}", found.xxh3, expected.xxh3)
    } else {
        return Ok(());
    };
    Err(CheckpointError::damaged(path, reason))
}

/// Durably.
pub(super) fn write(
    path: &Path,
    fill: impl FnOnce(&mut PartWriter) -> io::Result<()>,
) -> Result<Digest> {
    let written = File::create_new(path).and_then(|file| {
        let mut out = Hashing::new(BufWriter::new(file));
        fill(&mut out)?;
        out.flush()?;
        out.inner.get_ref().sync_all()?;
        Ok(out.digest())
    });
    written.map_err(CheckpointError::in_writing(path))
}

fn digest(bytes: &[u8]) -> Digest {
    let mut hashing = Hashing::new(());
    hashing.count(bytes);
    hashing.digest()
}

pub(super) type PartWriter = Hashing<BufWriter<File>>;

pub(super) struct Hashing<W> {
    inner: W,
    hasher: Xxh3,
    bytes: u64,
}

impl<W> Hashing<W> {
    fn new(inner: W) -> Self {
        Self {
            inner,
            hasher: Xxh3::new(),
            bytes: 0,
        }
    }

    fn count(&mut self, bytes: &[u8]) {
        self.hasher.update(bytes);
        self.bytes += bytes.len() as u64;
    }

    fn digest(&self) -> Digest {
        Digest {
            bytes: self.bytes,
            xxh3: format!("{:016x}", self.hasher.digest()),
        }
    }
}

impl<W: Write> Write for Hashing<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.inner.write(&bytes[..bytes.len().min(CHUNK)])?;
        self.count(&bytes[..written]);
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}
