//! Tensors in safetensors files, read one at a time.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    fs::{self, File},
    io::{self, BufWriter, Read, Seek, SeekFrom, Write},
    path::{Path, PathBuf},
};

use atomic_write_file::AtomicWriteFile;
use burn::{
    backend::{Dispatch, DispatchTensor, TensorMetadata, ops::FloatTensorOps},
    tensor::{DType, TensorData},
};
use firebox_adam::tensor_file::{self, Planned};
use safetensors::{Dtype, tensor::Metadata};
use serde::{Deserialize, de::DeserializeOwned};

use crate::error::{Error, Result};

pub(crate) const WEIGHTS: &str = "model.safetensors";
pub(crate) const SHARD_INDEX: &str = "model.safetensors.index.json";

const FLOATS: [(Dtype, DType); 4] = [
    (Dtype::F32, DType::F32),
    (Dtype::BF16, DType::BF16),
    (Dtype::F16, DType::F16),
    (Dtype::F64, DType::F64),
];

/// Where a tensor lies.
#[derive(Clone, Debug)]
pub(crate) struct Stored {
    file: PathBuf,
    start: u64,
    bytes: usize,
    dtype: Dtype,
    pub shape: Vec<usize>,
}

pub(crate) type Index = BTreeMap<String, Stored>;

/// The tensors of a model's folder, which may be in shards.
pub(crate) fn index_folder(folder: &Path) -> Result<Index> {
    #[derive(Deserialize)]
    struct Shards {
        weight_map: BTreeMap<String, String>,
    }

    let (whole, list) = (folder.join(WEIGHTS), folder.join(SHARD_INDEX));
    if whole.exists() || !list.exists() {
        return index_file(&whole);
    }
    let mut index = Index::new();
    for shard in BTreeSet::from_iter(read_json::<Shards>(&list)?.weight_map.into_values()) {
        if Path::new(&shard).file_name() != Some(shard.as_ref()) {
            return Err(Error::file(
                &list,
                format!("its shard {shard:?} is not in its folder"),
            ));
        }
        index.extend(index_file(&folder.join(shard))?);
    }
    Ok(index)
}

pub(crate) fn index_file(path: &Path) -> Result<Index> {
    let mut file = File::open(path).map_err(Error::io(path))?;
    let size = file.metadata().map_err(Error::io(path))?.len();
    let mut length = [0; 8];
    let start = (file.read_exact(&mut length).ok())
        .and_then(|()| u64::from_le_bytes(length).checked_add(8))
        .filter(|&start| start <= size)
        .ok_or_else(|| Error::file(path, "it is no safetensors file, or is cut short"))?;
    let header: Metadata = serde_json::from_reader(io::BufReader::new(file.take(start - 8)))
        .map_err(|cause| Error::file(path, format!("its header is damaged: {cause}")))?;
    if size - start != header.data_len() as u64 {
        let (found, expected) = (size - start, header.data_len());
        return Err(Error::file(
            path,
            format!("it has {found} bytes of tensors, not {expected}"),
        ));
    }
    let stored = header.tensors().into_iter().map(|(name, info)| {
        let stored = Stored {
            file: path.to_owned(),
            start: start + info.data_offsets.0 as u64,
            bytes: info.data_offsets.1 - info.data_offsets.0,
            dtype: info.dtype,
            shape: info.shape.clone(),
        };
        (name, stored)
    });
    Ok(stored.collect())
}

impl Stored {
    pub fn float_type(&self) -> Option<DType> {
        (FLOATS.iter().find(|pair| pair.0 == self.dtype)).map(|pair| pair.1)
    }

    /// Its values in `dtype`, on the device of `beside` and without autodiff.
    pub fn tensor(
        &self,
        name: &str,
        is_transposed: bool,
        dtype: DType,
        beside: &DispatchTensor,
    ) -> Result<DispatchTensor> {
        let Some(stored_as) = self.float_type().filter(|_| dtype.is_float()) else {
            let (theirs, ours) = (self.dtype, dtype.name());
            let reason = format!(
                "only plain floats are loaded, and the file has {theirs} for the model's {ours}"
            );
            return Err(Error::tensor(name, reason));
        };
        let mut bytes = self.read().map_err(Error::io(&self.file))?;
        if is_transposed {
            bytes = transposed(&bytes, &self.shape);
        }
        let data = TensorData::from_bytes_vec(bytes, turned(&self.shape, is_transposed), stored_as);
        let device = beside.device().inner();
        Ok(Dispatch::float_from_data(
            data.convert_dtype(dtype),
            &device,
        ))
    }

    fn read(&self) -> io::Result<Vec<u8>> {
        let (mut file, mut bytes) = (File::open(&self.file)?, vec![0; self.bytes]);
        file.seek(SeekFrom::Start(self.start))?;
        file.read_exact(&mut bytes).map(|()| bytes)
    }
}

/// `shape`, or that of its transpose.
pub(crate) fn turned(shape: &[usize], is_transposed: bool) -> Vec<usize> {
    let mut shape = shape.to_vec();
    if is_transposed {
        shape.reverse();
    }
    shape
}

/// On the host, because a backend would only make a view, which every later pass then pays for.
fn transposed(bytes: &[u8], shape: &[usize]) -> Vec<u8> {
    fn of<const N: usize>(bytes: &[u8], rows: usize, columns: usize) -> Vec<u8> {
        /// The rows whose cache lines are used up together.
        const BAND: usize = 32;
        let values = bytes.as_chunks::<N>().0;
        let mut out = vec![[0; N]; values.len()];
        for first in (0..rows).step_by(BAND) {
            for column in 0..columns {
                for row in first..rows.min(first + BAND) {
                    out[column * rows + row] = values[row * columns + column];
                }
            }
        }
        out.into_flattened()
    }

    let (rows, columns) = (shape[0], shape[1]);
    match bytes.len().checked_div(rows * columns) {
        Some(2) => of::<2>(bytes, rows, columns),
        Some(4) => of::<4>(bytes, rows, columns),
        Some(_) => of::<8>(bytes, rows, columns),
        None => Vec::new(),
    }
}

/// What a tensor of a new file is made of.
pub(crate) enum Source<'a> {
    Model {
        tensor: &'a DispatchTensor,
        is_transposed: bool,
    },
    File(&'a Stored),
}

pub(crate) fn plan<'a>(name: &str, source: Source<'a>) -> Result<Planned<Source<'a>>> {
    let (dtype, shape) = match source {
        Source::File(stored) => (stored.dtype, stored.shape.clone()),
        Source::Model {
            tensor,
            is_transposed,
        } => {
            let float = FLOATS.iter().find(|pair| pair.1 == tensor.dtype());
            let unfit = || Error::tensor(name, "only plain floats are saved, so dequantize it");
            (
                float.ok_or_else(unfit)?.0,
                turned(&tensor.shape(), is_transposed),
            )
        }
    };
    Ok(Planned {
        name: name.to_owned(),
        dtype,
        shape,
        source,
    })
}

pub(crate) fn write_tensors(path: &Path, tensors: Vec<Planned<Source<'_>>>) -> Result<()> {
    // transformers refuses a file that does not say whose layout it has.
    let metadata = HashMap::from([("format".to_owned(), "pt".to_owned())]);
    replace(path, |out| {
        tensor_file::write(out, metadata, tensors, |source, out| match source {
            Source::File(stored) => out.write_all(&stored.read()?),
            Source::Model {
                tensor,
                is_transposed,
            } => {
                let data = tensor_file::read(tensor).map_err(io::Error::other)?;
                match is_transposed {
                    true => out.write_all(&transposed(data.as_bytes(), &tensor.shape())),
                    false => out.write_all(data.as_bytes()),
                }
            }
        })
    })
}

pub(crate) fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let bytes = fs::read(path).map_err(Error::io(path))?;
    serde_json::from_slice(&bytes).map_err(|cause| Error::file(path, cause))
}

pub(crate) fn write_json(path: &Path, value: &serde_json::Value) -> Result<()> {
    replace(path, |out| writeln!(out, "{value:#}"))
}

/// A kill leaves the old file or the new one, whole.
pub(crate) fn replace(
    path: &Path,
    fill: impl FnOnce(&mut BufWriter<AtomicWriteFile>) -> io::Result<()>,
) -> Result<()> {
    let written = AtomicWriteFile::open(path).and_then(|file| {
        let mut out = BufWriter::new(file);
        fill(&mut out)?;
        out.into_inner()?.commit()
    });
    written.map_err(Error::io(path))
}
