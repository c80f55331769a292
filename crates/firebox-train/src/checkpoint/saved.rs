use std::{
    collections::BTreeMap,
    fmt, fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use burn::{
    lr_scheduler::{LrSchedulerRecord, module_lr_scheduler::ModuleLrScheduler},
    tensor::Bytes,
};
use ciborium::Value;
use firebox_ranks::Ranks;
use serde::de::DeserializeOwned;

use super::{
    error::{CheckpointError, Result},
    manifest::{Manifest, SCHEDULE, VALUES},
};

/// A checkpoint on disk, whose files have passed their checksums.
#[derive(Clone, Debug)]
pub struct Checkpoint {
    pub(super) path: PathBuf,
    pub(super) manifest: Manifest,
    /// On a rank that has it from rank 0, and may not see that disk.
    pub(super) received: Option<Parts>,
}

/// The bytes of a checkpoint's files.
#[derive(Clone)]
pub(super) struct Parts(Arc<BTreeMap<String, Vec<u8>>>);

impl Parts {
    pub fn get(&self, part: &str) -> Option<&[u8]> {
        self.0.get(part).map(Vec::as_slice)
    }
}

impl fmt::Debug for Parts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.keys().fmt(f)
    }
}

impl Checkpoint {
    /// Opens one checkpoint by its own folder, such as `run/checkpoint-000007`. This needs no lock
    /// and writes nothing.
    ///
    /// # Errors
    ///
    /// It is missing, unreadable, damaged or newer than this release.
    pub fn open(path: impl Into<PathBuf>) -> Result<Self> {
        let path = path.into();
        fs::read_dir(&path).map_err(CheckpointError::io(&path))?;
        let manifest = Manifest::read(&path)?;
        manifest.verify(&path)?;
        Ok(Self {
            path,
            manifest,
            received: None,
        })
    }

    /// Gives every rank what rank 0 has `found`.
    pub(super) fn of_first(ranks: &Ranks, found: Result<Option<Self>>) -> Result<Option<Self>> {
        if ranks.size() == 1 {
            return found;
        }
        let found = found.inspect_err(|error| ranks.fail(error))?;
        let outline = (found.as_ref())
            .map(|it| (it.path.to_string_lossy().into_owned(), it.manifest.clone()));
        let Some((path, manifest)) = ranks.broadcast(&outline)? else {
            return Ok(None);
        };
        let mut parts = BTreeMap::new();
        for part in manifest.files.keys() {
            let own = found.as_ref().map_or(Ok(None), |found| found.part(part));
            let own = own.inspect_err(|error| ranks.fail(error))?;
            parts.insert(
                part.clone(),
                ranks.broadcast_bytes(&own.unwrap_or_default())?,
            );
        }
        Ok(found.or(Some(Self {
            path: path.into(),
            manifest,
            received: Some(Parts(Arc::new(parts))),
        })))
    }

    /// Its folder.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// How many batches the run had taken.
    pub fn batches(&self) -> u64 {
        self.manifest.batches
    }

    /// Its [metric](crate::Snapshot::metric).
    pub fn metric(&self) -> Option<f64> {
        self.manifest.metric
    }

    /// The [value](crate::Snapshot::value) that was saved under `name`.
    ///
    /// # Errors
    ///
    /// There is none, or it is not a `T`.
    pub fn value<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        let values: BTreeMap<String, Value> = match self.part(VALUES)? {
            Some(bytes) => {
                ciborium::from_reader(&bytes[..]).map_err(|cause| self.damaged(VALUES, cause))?
            }
            None => BTreeMap::new(),
        };
        let Some(value) = values.get(name) else {
            return Err(self.unfit(name, format!("its values are {:?}", values.keys())));
        };
        let other_type = |ciborium::value::Error::Custom(cause)| self.unfit(name, cause);
        value.deserialized().map_err(other_type)
    }

    /// Moves `schedule`, which was made from the same config, to where the saved one was.
    ///
    /// # Errors
    ///
    /// No schedule was saved, or one of another kind or with other settings, which Burn would pass
    /// over in silence.
    pub fn restore_schedule(&self, schedule: &mut ModuleLrScheduler) -> Result<()> {
        let unfit = |reason| self.unfit("schedule", reason);
        let bytes = (self.part(SCHEDULE)?).ok_or_else(|| unfit("none was saved".to_owned()))?;
        let saved = LrSchedulerRecord::from_bytes(Bytes::from_bytes_vec(bytes))
            .map_err(|cause| self.damaged(SCHEDULE, cause))?;
        let restored = schedule.clone().load_record(saved.clone());
        // A record shows its contents in no other way.
        let [saved, found] = [saved, restored.to_record()].map(|record| format!("{record:?}"));
        if saved != found {
            return Err(unfit(format!(
                "it is of another kind: {saved} loads as {found}"
            )));
        }
        let forecast = self.manifest.schedule.as_ref();
        if let Some(departure) = forecast.and_then(|forecast| forecast.departure(&restored)) {
            return Err(unfit(format!(
                "it has other settings: {departure}; build it as the saved run did, or leave \
                 `restore_schedule` out and step the new schedule to where it should be"
            )));
        }
        *schedule = restored;
        Ok(())
    }

    pub(super) fn part(&self, part: &str) -> Result<Option<Vec<u8>>> {
        match &self.received {
            Some(parts) => Ok(parts.get(part).map(<[u8]>::to_vec)),
            None => self.manifest.part(&self.path, part),
        }
    }

    pub(super) fn damaged(&self, part: &str, reason: impl fmt::Display) -> CheckpointError {
        CheckpointError::damaged(&self.path.join(part), reason)
    }

    pub(super) fn unfit(&self, part: &str, reason: impl fmt::Display) -> CheckpointError {
        CheckpointError::Unfit {
            path: self.path.clone(),
            part: part.to_owned(),
            reason: reason.to_string(),
        }
    }
}
