use std::{
    collections::HashSet,
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    path::Path,
};

use burn::tensor::TensorData;
use safetensors::tensor::Metadata;

use super::{
    FORMAT, FORMAT_KEY, MANIFEST_KEY, Manifest, PLANE_NAMES, Record, Stored, checksum, stored,
    tensor_name,
};
use crate::{
    Error,
    state::{State, Storage, Variant, host_zeros, plane_bytes, precision_of},
    whole::{Entry, Ledger, Signature},
};

/// The limit of the safetensors format.
const MAX_HEADER: u64 = 100_000_000;

/// Reads the state of the parameters in `model`. The file must describe exactly those, or none at
/// all, as it does before the first step.
pub(crate) fn load(
    path: &Path,
    model: &[(String, Signature)],
    variant: Variant,
) -> Result<Ledger, Error> {
    let mut source = Source::open(path)?;
    let manifest = source.manifest()?;
    let known: HashSet<_> = model.iter().map(|(parameter, _)| parameter).collect();
    if let Some(stray) = manifest.keys().find(|parameter| !known.contains(parameter)) {
        return Err(source.unfit(stray, "the model has no such parameter"));
    }
    let mut ledger = Ledger::default();
    if manifest.is_empty() && source.header.tensors().is_empty() {
        return Ok(ledger);
    }
    for (parameter, signature) in model {
        let record = manifest
            .get(parameter)
            .ok_or_else(|| source.unfit(parameter, "the file has no such parameter"))?;
        let state = source.state(parameter, signature, record, variant)?;
        ledger.push(Entry {
            path: parameter.clone(),
            owner: None,
            signature: signature.clone(),
            state,
        });
    }
    Ok(ledger)
}

/// The header is parsed here, not by `SafeTensors`, which refuses a short file without saying
/// which tensor is cut.
struct Source<'a> {
    path: &'a Path,
    file: File,
    header: Metadata,
    data_start: u64,
    data_len: u64,
}

impl<'a> Source<'a> {
    fn open(path: &'a Path) -> Result<Self, Error> {
        let io_error = |source| io_error(path, source);
        let mut file = File::open(path).map_err(io_error)?;
        let file_len = file.metadata().map_err(io_error)?.len();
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
            Ok(FORMAT) => {}
            Ok(found) if found > FORMAT => {
                return Err(Error::NewerFormat {
                    path: self.path.to_owned(),
                    found,
                    supported: FORMAT,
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

    fn state(
        &mut self,
        parameter: &str,
        signature: &Signature,
        record: &Record,
        variant: Variant,
    ) -> Result<Option<State>, Error> {
        // A parameter that was never stepped has nothing to lose, and may have been cast since.
        let same_dtype = record.steps == 0 || record.dtype == signature.dtype.name();
        if record.shape != signature.shape.as_slice() || !same_dtype {
            let reason = format!(
                "it was saved for shape {:?} of {}, and the model has {signature}",
                record.shape, record.dtype
            );
            return Err(self.unfit(parameter, reason));
        }
        let planes = match precision_of(signature.dtype) {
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
        let found = checksum(
            record.steps,
            planes
                .iter()
                .flat_map(|planes| planes.as_ref().present())
                .map(TensorData::as_bytes),
        );
        if found != record.checksum {
            return Err(self.unfit(
                parameter,
                format!(
                    "it is damaged: its checksum is {found}, not {}",
                    record.checksum
                ),
            ));
        }
        Ok(planes.map(|planes| State {
            steps: record.steps,
            storage: Storage::Host(Box::new(planes)),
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
        Error::SavedState {
            path: self.path.to_owned(),
            parameter: parameter.to_owned(),
            reason: reason.into(),
        }
    }
}

fn io_error(path: &Path, source: io::Error) -> Error {
    Error::Io {
        path: path.to_owned(),
        source,
    }
}

fn malformed(path: &Path, reason: String) -> Error {
    Error::Format {
        path: path.to_owned(),
        reason,
    }
}
