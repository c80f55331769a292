use std::{
    collections::HashSet,
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    path::Path,
};

use burn::tensor::TensorData;
use safetensors::tensor::Metadata;

use super::{
    format::{
        AVERAGE, FORMAT_KEY, LOSS_SCALE_KEY, LossScale, MANIFEST_KEY, Manifest, NEWEST_FORMAT,
        PLANE_NAMES, Record, Stored, state_checksum, stored, tensor_name,
    },
    loaded::{Loaded, Matching, Saved, pairs},
};
use crate::{
    builder::AdamWBuilder,
    encoding::Variant,
    error::Error,
    params::{Parameters, Signature},
    precision::Precision,
    scaling::ScaleState,
    state::{host_zeros, plane_bytes},
    state_dict::StateDict,
};

/// The limit of the safetensors format.
const MAX_HEADER: u64 = 100_000_000;

trait Seekable: Read + Seek {}

impl<T: Read + Seek> Seekable for T {}

/// Reads the state of the parameters in `model`. For an exact fit the file must describe just those,
/// or none at all, as it does before the first step. `bytes` stand in for the file.
pub(crate) fn load(
    (path, bytes): (&Path, Option<&[u8]>),
    model: &Parameters,
    settings: &AdamWBuilder,
    matching: Matching,
) -> Result<Loaded, Error> {
    let mut source = Source::open(path, bytes)?;
    let manifest = source.manifest()?;
    let mut loaded = Loaded {
        scale_state: source.scale_state()?,
        ..Loaded::default()
    };
    let is_blank = manifest.is_empty() && source.header.tensors().is_empty();
    let is_exact = matching == Matching::Exact && !is_blank;
    let pairs = pairs(model, &manifest);
    let paired: HashSet<_> = pairs.iter().map(|pair| &pair.name).collect();
    if let Some(stray) = (manifest.keys()).find(|name| is_exact && !paired.contains(name)) {
        return Err(source.unfit(stray, "the model has no such parameter"));
    }
    for pair in &pairs {
        let (name, signature) = (&pair.name, pair.parameter.signature());
        let fits = |record: &&Record| {
            record.shape == signature.shape.as_slice() && pair.parameter.tied_to.is_none()
        };
        let saved = match manifest.get(name).filter(|record| is_exact || fits(record)) {
            Some(record) => source.state(name, &signature, record, settings.variant)?,
            None if is_exact => return Err(source.unfit(name, "the file has no such parameter")),
            None => None,
        };
        loaded.push(pair, saved, settings)?;
    }
    if is_blank {
        loaded.state_dict = StateDict::default();
    }
    let taken: HashSet<_> = loaded.report.loaded.iter().collect();
    loaded.report.unused = (manifest.into_iter())
        .filter(|(name, record)| record.steps > 0 && !taken.contains(name))
        .map(|(name, _)| name)
        .collect();
    Ok(loaded)
}

/// The header is parsed here, not by `SafeTensors`, which refuses a short file without saying
/// which tensor is cut.
struct Source<'a> {
    path: &'a Path,
    file: Box<dyn Seekable + 'a>,
    header: Metadata,
    data_start: u64,
    data_len: u64,
}

impl<'a> Source<'a> {
    fn open(path: &'a Path, bytes: Option<&'a [u8]>) -> Result<Self, Error> {
        let io_error = |source| io_error(path, source);
        let (file_len, mut file): (_, Box<dyn Seekable>) = match bytes {
            Some(bytes) => (bytes.len() as u64, Box::new(io::Cursor::new(bytes))),
            None => {
                let file = File::open(path).map_err(io_error)?;
                (file.metadata().map_err(io_error)?.len(), Box::new(file))
            }
        };
        let cut = || {
            malformed(
                path,
                format!("its {file_len} bytes do not hold a whole safetensors header"),
            )
        };
        let mut prefix = [0; 8];
        let rest = file_len.checked_sub(8).ok_or_else(cut)?;
        file.read_exact(&mut prefix).map_err(io_error)?;
        let header_len = u64::from_le_bytes(prefix);
        if header_len > rest.min(MAX_HEADER) {
            return Err(cut());
        }
        let mut header = vec![0; header_len as usize];
        file.read_exact(&mut header).map_err(io_error)?;
        let header = serde_json::from_slice(&header)
            .map_err(|cause| malformed(path, format!("bad header: {cause}")))?;
        Ok(Self {
            path,
            file,
            header,
            data_start: 8 + header_len,
            data_len: rest - header_len,
        })
    }

    fn manifest(&self) -> Result<Manifest, Error> {
        let note = |key: &str| {
            let value = self
                .header
                .metadata()
                .as_ref()
                .and_then(|notes| notes.get(key));
            value.ok_or_else(|| malformed(self.path, format!("its metadata has no `{key}`")))
        };
        match note(FORMAT_KEY)?.parse() {
            Ok(1..=NEWEST_FORMAT) => {}
            Ok(found) if found > NEWEST_FORMAT => {
                return Err(Error::NewerFormat {
                    path: self.path.to_owned(),
                    found,
                    supported: NEWEST_FORMAT,
                });
            }
            _ => {
                return Err(malformed(
                    self.path,
                    format!("`{FORMAT_KEY}` is not a format number"),
                ));
            }
        }
        serde_json::from_str(note(MANIFEST_KEY)?)
            .map_err(|cause| malformed(self.path, format!("bad `{MANIFEST_KEY}`: {cause}")))
    }

    fn scale_state(&self) -> Result<Option<ScaleState>, Error> {
        let notes = self.header.metadata().as_ref();
        let parse = |note: &String| {
            let scale_state = serde_json::from_str(note)
                .ok()
                .and_then(|saved: LossScale| saved.scale_state());
            scale_state
                .ok_or_else(|| malformed(self.path, format!("`{LOSS_SCALE_KEY}` is damaged")))
        };
        notes
            .and_then(|notes| notes.get(LOSS_SCALE_KEY))
            .map(parse)
            .transpose()
    }

    fn state(
        &mut self,
        parameter: &str,
        signature: &Signature,
        record: &Record,
        mut variant: Variant,
    ) -> Result<Option<Saved>, Error> {
        // An average can be started or dropped, so it is read as the file has it.
        variant.average = (self.header.info(&tensor_name(parameter, AVERAGE))).is_some();
        // A parameter that was never stepped has nothing to lose, and may have been cast since.
        let same_dtype = record.steps == 0 || record.dtype == signature.dtype.name();
        if record.shape != signature.shape.as_slice() || !same_dtype {
            let reason = format!(
                "it was saved for shape {:?} of {}, and the model has {signature}",
                record.shape, record.dtype
            );
            return Err(self.unfit(parameter, reason));
        }
        let planes = match Precision::of(signature.dtype) {
            Some(precision) if record.steps > 0 => {
                let wanted = stored(parameter, &record.shape, variant.planes(precision));
                self.check_names(
                    parameter,
                    wanted
                        .as_ref()
                        .present()
                        .map(|plane| plane.name.clone())
                        .collect(),
                )?;
                Some(wanted.try_map(|plane| {
                    self.plane(parameter, &plane, signature.shape.num_elements())
                })?)
            }
            _ => None,
        };
        let found = state_checksum(record.steps, planes.as_ref(), record.idle_steps);
        if found != record.checksum {
            return Err(self.unfit(
                parameter,
                format!(
                    "it is damaged: its checksum is {found}, not {}",
                    record.checksum
                ),
            ));
        }
        Ok(planes.map(|planes| Saved {
            steps: record.steps,
            idle_steps: record.idle_steps.unwrap_or(0),
            planes,
            betas: record.betas,
        }))
    }

    fn check_names(&self, parameter: &str, wanted: Vec<String>) -> Result<(), Error> {
        let mut found = PLANE_NAMES
            .map(|plane| tensor_name(parameter, plane))
            .to_vec();
        found.retain(|name| self.header.info(name).is_some());
        if found.len() == wanted.len() && wanted.iter().all(|name| found.contains(name)) {
            return Ok(());
        }
        let reason = format!(
            "the file holds {found:?}, but these `amsgrad` and `bf16_moments` settings need {wanted:?}"
        );
        Err(self.unfit(parameter, reason))
    }

    fn plane(&mut self, parameter: &str, plane: &Stored, len: usize) -> Result<TensorData, Error> {
        let info = self
            .header
            .info(&plane.name)
            .filter(|info| info.dtype == plane.dtype && info.shape == plane.shape);
        let Some(info) = info else {
            return Err(self.unfit(
                parameter,
                format!(
                    "`{}` is not {:?} of {}",
                    plane.name, plane.shape, plane.dtype
                ),
            ));
        };
        let (start, end) = info.data_offsets;
        if end as u64 > self.data_len {
            let reason = format!(
                "the file is truncated: `{}` ends at data byte {end}, of {}",
                plane.name, self.data_len
            );
            return Err(self.unfit(parameter, reason));
        }
        let mut data = host_zeros(len, plane.held_as);
        self.file
            .seek(SeekFrom::Start(self.data_start + start as u64))
            .and_then(|_| self.file.read_exact(plane_bytes(&mut data)))
            .map_err(|source| io_error(self.path, source))?;
        Ok(data)
    }

    fn unfit(&self, parameter: &str, reason: impl Into<String>) -> Error {
        unfit(self.path, parameter, reason.into())
    }
}

pub(super) fn unfit(path: &Path, parameter: &str, reason: String) -> Error {
    Error::SavedState {
        path: path.to_owned(),
        parameter: parameter.to_owned(),
        reason,
    }
}

pub(super) fn io_error(path: &Path, source: io::Error) -> Error {
    Error::Io {
        path: path.to_owned(),
        source,
    }
}

pub(super) fn malformed(path: &Path, reason: String) -> Error {
    Error::Format {
        path: path.to_owned(),
        reason,
    }
}
