use std::{
    borrow::Cow,
    collections::HashMap,
    fmt, fs,
    io::{self, BufWriter, Write},
    path::Path,
};

use atomic_write_file::AtomicWriteFile;
use burn::tensor::TensorData;

use super::format::{
    FORMAT_KEY, LOSS_SCALE_KEY, LossScale, MANIFEST_KEY, Manifest, Record, state_checksum, stored,
};
use crate::{
    encoding::Planes,
    error::Error,
    scaling::{ScaleState, Scaler},
    state::State,
    state_dict::{Entry, StateDict},
    tensor_file::{self, Planned, is_unsupported},
};

/// An optimizer's state at one moment, from [`AdamW::snapshot`](crate::AdamW::snapshot).
pub struct StateSnapshot<'a> {
    pub(crate) state_dict: Cow<'a, StateDict>,
    /// Present if the loss scale is dynamic.
    pub(crate) scaler: Option<Scaler>,
}

impl StateSnapshot<'_> {
    /// Lets go of the optimizer, so that another thread can save this while it steps on. State in
    /// host memory is copied now. State on a device is copied there by the next step, without a wait.
    #[must_use]
    pub fn into_owned(self) -> StateSnapshot<'static> {
        StateSnapshot {
            state_dict: Cow::Owned(self.state_dict.into_owned()),
            scaler: self.scaler,
        }
    }

    /// Like [`AdamW::save`](crate::AdamW::save).
    ///
    /// # Errors
    ///
    /// The file cannot be written, or the device cannot be read.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        let path = path.as_ref();
        replace(path, &self.encode()?).map_err(|source| Error::Io {
            path: path.to_owned(),
            source,
        })
    }

    /// Writes the bytes of the file that [`save`](Self::save) makes.
    ///
    /// # Errors
    ///
    /// Those of `out`, or one that wraps an [`Error`] if the device cannot be read.
    pub fn write_to(&self, out: &mut impl Write) -> io::Result<()> {
        self.encode().map_err(io::Error::other)?.write_to(out)
    }

    fn encode(&self) -> Result<Encoded<'_>, Error> {
        let scale_state = self.scaler.as_ref().map(Scaler::read).transpose()?;
        Encoded::new(
            &self.state_dict,
            scale_state.map(|(scale_state, _)| scale_state),
        )
    }
}

impl fmt::Debug for StateSnapshot<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StateSnapshot").finish_non_exhaustive()
    }
}

/// All that a file holds, in host memory.
struct Encoded<'a> {
    manifest: Manifest,
    states: Vec<(&'a Entry, Cow<'a, Planes<TensorData>>)>,
    scale_state: Option<ScaleState>,
}

impl<'a> Encoded<'a> {
    fn new(state_dict: &'a StateDict, scale_state: Option<ScaleState>) -> Result<Self, Error> {
        let mut manifest = Manifest::new();
        let mut states = Vec::new();
        for entry in state_dict.entries() {
            let state = entry.state.as_ref().map(State::read).transpose()?;
            let steps = state.as_ref().map_or(0, |state| state.updates);
            let planes = state.filter(|_| steps > 0).map(|state| state.planes);
            let idle_steps = Some(entry.idle_steps).filter(|&idle| idle > 0 && steps > 0);
            let shares_path = state_dict.at(&entry.path).len() > 1;
            let betas = entry.owner.map(|(_, rule)| (rule.beta1, rule.beta2));
            let record = Record {
                shape: entry.signature.shape.to_vec(),
                dtype: entry.signature.dtype.name().to_owned(),
                steps,
                idle_steps,
                checksum: state_checksum(steps, planes.as_deref(), idle_steps),
                id: entry
                    .owner
                    .filter(|_| shares_path)
                    .map(|(id, _)| id.to_string()),
                betas: betas.or(entry.loaded_betas).filter(|_| steps > 0),
            };
            if manifest.insert(entry.name(), record).is_some() {
                return Err(Error::Parameter {
                    parameter: entry.name(),
                    reason: "a shared path was numbered to this name, which another parameter has"
                        .to_owned(),
                });
            }
            states.extend(planes.map(|planes| (entry, planes)));
        }
        Ok(Self {
            manifest,
            states,
            scale_state,
        })
    }

    fn write_to(&self, out: &mut impl Write) -> io::Result<()> {
        let mut tensors = Vec::new();
        for (entry, planes) in &self.states {
            let planes = Planes::as_ref(planes);
            let described = stored(
                &entry.name(),
                &entry.signature.shape,
                planes.clone().map(TensorData::dtype),
            );
            for (stored, plane) in described.present().zip(planes.present()) {
                tensors.push(Planned {
                    name: stored.name,
                    dtype: stored.dtype,
                    shape: stored.shape,
                    source: plane.as_bytes(),
                });
            }
        }
        tensor_file::write(out, self.metadata()?, tensors, |bytes, out| {
            out.write_all(bytes)
        })
    }

    fn metadata(&self) -> io::Result<HashMap<String, String>> {
        let has_average = (self.states.iter()).any(|(_, planes)| planes.average.is_some());
        let has_idle_steps = (self.manifest.values()).any(|record| record.idle_steps.is_some());
        let format = 1 + u32::from(has_average) + u32::from(has_idle_steps);
        let mut metadata = HashMap::from([
            (FORMAT_KEY.to_owned(), format.to_string()),
            (
                MANIFEST_KEY.to_owned(),
                serde_json::to_string(&self.manifest)?,
            ),
        ]);
        if let Some(state) = self.scale_state {
            let json = serde_json::to_string(&LossScale::new(state))?;
            metadata.insert(LOSS_SCALE_KEY.to_owned(), json);
        }
        Ok(metadata)
    }
}

fn replace(path: &Path, encoded: &Encoded<'_>) -> io::Result<()> {
    // Its failed rename would leave the draft behind.
    if path.is_dir() {
        return Err(io::ErrorKind::IsADirectory.into());
    }
    let options = &mut AtomicWriteFile::options();
    #[cfg(unix)]
    if path.is_symlink() {
        // The mode to preserve would be a link's own, which lets everyone write.
        use atomic_write_file::unix::OpenOptionsExt as _;
        use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
        let target = path.metadata().map(|target| target.mode() & 0o666);
        options.preserve_mode(false).mode(target.unwrap_or(0o666));
    }
    let mut file = BufWriter::new(options.open(path)?);
    encoded.write_to(&mut file)?;
    let file = file.into_inner()?;
    let written = file.metadata()?;
    // The last thing that a commit does is to sync the folder.
    let is_in_place = || path.metadata().is_ok_and(|found| is_same(&found, &written));
    match file.commit() {
        Err(cause) if is_unsupported(&cause) && is_in_place() => Ok(()),
        outcome => outcome,
    }
}

fn is_same(a: &fs::Metadata, b: &fs::Metadata) -> bool {
    (a.len(), a.modified().ok()) == (b.len(), b.modified().ok())
}
