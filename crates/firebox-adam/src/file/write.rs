use std::{
    borrow::Cow,
    collections::HashMap,
    fs::File,
    io::{self, BufWriter, Write},
    path::Path,
};

use burn::tensor::TensorData;
use safetensors::tensor::{Metadata, TensorInfo};

use super::{FORMAT, FORMAT_KEY, MANIFEST_KEY, Manifest, Record, Stored, checksum, stored};
use crate::{Error, cpu::Planes, state::Storage, whole::Ledger};

pub(crate) fn save(path: &Path, ledger: &Ledger) -> Result<(), Error> {
    let mut manifest = Manifest::new();
    let mut states = Vec::new();
    for entry in ledger.entries() {
        let steps = entry.state.as_ref().map_or(0, |state| state.steps);
        let planes = match entry.state.as_ref().map(|state| &state.storage) {
            Some(Storage::Host(planes)) => Some(Cow::Borrowed(&**planes)),
            Some(on_device) => Some(Cow::Owned(on_device.read()?)),
            None => None,
        };
        let bytes = planes
            .iter()
            .flat_map(|planes| Planes::as_ref(planes).present())
            .map(TensorData::as_bytes);
        let record = Record {
            shape: entry.signature.shape.to_vec(),
            dtype: entry.signature.dtype.name().to_owned(),
            steps,
            checksum: checksum(steps, bytes),
        };
        manifest.insert(entry.path.clone(), record);
        states.extend(planes.map(|planes| (entry, planes)));
    }

    let mut tensors = Vec::new();
    for (entry, planes) in &states {
        let planes = Planes::as_ref(planes);
        let described = stored(
            &entry.path,
            &entry.signature.shape,
            planes.clone().map(TensorData::dtype),
        );
        tensors.extend(
            described
                .present()
                .zip(planes.present().map(TensorData::as_bytes)),
        );
    }
    // Wide types first keeps every tensor aligned, for readers that map the file.
    tensors.sort_by_key(|(plane, _)| std::cmp::Reverse(plane.dtype.bitsize()));
    replace(path, &manifest, &tensors).map_err(|source| Error::Io {
        path: path.to_owned(),
        source,
    })
}

/// Writes beside `path`, syncs, and renames over it.
fn replace(path: &Path, manifest: &Manifest, tensors: &[(Stored, &[u8])]) -> io::Result<()> {
    let folder = path
        .parent()
        .filter(|folder| !folder.as_os_str().is_empty())
        .unwrap_or(Path::new("."));
    // `File::create_new` gives the usual permissions, where a plain temporary file is private.
    let draft = tempfile::Builder::new()
        .prefix(".adam-")
        .make_in(folder, |path| File::create_new(path))?;
    let header = header(manifest, tensors)?;
    let mut writer = BufWriter::new(draft.as_file());
    writer.write_all(&(header.len() as u64).to_le_bytes())?;
    writer.write_all(&header)?;
    for (_, bytes) in tensors {
        writer.write_all(bytes)?;
    }
    writer.into_inner()?.sync_all()?;
    draft.persist(path)?;
    // Only Unix can sync a folder, and only there does the rename need it.
    if cfg!(unix) {
        File::open(folder)?.sync_all()?;
    }
    Ok(())
}

fn header(manifest: &Manifest, tensors: &[(Stored, &[u8])]) -> io::Result<Vec<u8>> {
    let notes = HashMap::from([
        (FORMAT_KEY.to_owned(), FORMAT.to_string()),
        (MANIFEST_KEY.to_owned(), serde_json::to_string(manifest)?),
    ]);
    let mut end = 0;
    let infos = tensors.iter().map(|(plane, bytes)| {
        end += bytes.len();
        let info = TensorInfo {
            dtype: plane.dtype,
            shape: plane.shape.clone(),
            data_offsets: (end - bytes.len(), end),
        };
        (plane.name.clone(), info)
    });
    let metadata = Metadata::new(Some(notes), infos.collect()).map_err(io::Error::other)?;
    let mut header = serde_json::to_vec(&metadata)?;
    header.resize(header.len().next_multiple_of(8), b' ');
    Ok(header)
}
