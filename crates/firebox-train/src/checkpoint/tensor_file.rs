//! Parameters, or their gradients, as a safetensors file.

use std::{
    collections::{HashMap, HashSet},
    io::{self, Write},
};

use burn::{
    backend::{DispatchTensor, TensorMetadata},
    module::ParamId,
    tensor::{BoolStore, DType, TensorData},
};
use firebox_adam::{
    params::{Parameter, Role, without_autodiff},
    tensor_file::{self, Planned},
};
use safetensors::{Dtype, SafeTensors};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::error::CheckpointError;
use crate::{finite::first_non_finite, tensors::upload};

const RECORDS_KEY: &str = "firebox_train.parameters";
const BOOL: DType = DType::Bool(BoolStore::Native);

const INTEGERS: [(DType, Dtype); 8] = [
    (DType::I64, Dtype::I64),
    (DType::I32, Dtype::I32),
    (DType::I16, Dtype::I16),
    (DType::I8, Dtype::I8),
    (DType::U64, Dtype::U64),
    (DType::U32, Dtype::U32),
    (DType::U16, Dtype::U16),
    (DType::U8, Dtype::U8),
];

#[derive(Serialize, Deserialize)]
pub(super) struct Record {
    pub name: String,
    pub path: String,
    pub id: String,
    pub shape: Vec<usize>,
    pub dtype: String,
    /// The tensor with its values: its own, or that of an earlier use of a tied parameter.
    pub tensor: String,
    /// The checksum of those values, if they are a frozen weight's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub frozen: Option<String>,
}

/// What a record and a parameter must agree on. Backends differ in their integers and booleans.
pub(super) fn label(dtype: DType) -> String {
    match dtype {
        DType::Bool(_) => "bool".to_owned(),
        DType::QFloat(scheme) => serde_json::json!(scheme).to_string(),
        _ if dtype.is_float() => dtype.name().to_owned(),
        _ => "int".to_owned(),
    }
}

/// A row of the table, with its values or its gradient.
pub(super) struct Named {
    name: String,
    pub path: String,
    id: ParamId,
    pub role: Role,
    pub tensor: DispatchTensor,
}

impl Named {
    pub fn new(name: &str, row: &Parameter, tensor: &DispatchTensor) -> Self {
        Self {
            name: name.to_owned(),
            path: row.path().to_owned(),
            id: row.id(),
            role: row.role(),
            tensor: without_autodiff(tensor.clone()),
        }
    }
}

/// A model's tensors, on their way to one file or two.
pub(super) struct ModelFile {
    records: Vec<Record>,
    /// What training changes, and what is no float.
    changing: Vec<Planned<Named>>,
    frozen: Vec<Planned<Named>>,
}

impl ModelFile {
    pub fn plan(tensors: Vec<Named>) -> io::Result<Self> {
        let (records, stored) = plan(tensors)?;
        // Backends differ in their integers and booleans, so no checksum would hold for those.
        let (frozen, changing) = stored.into_iter().partition(|Planned { source, .. }| {
            let dtype = source.tensor.dtype();
            source.role == Role::Frozen && !is_integer(dtype) && !dtype.is_bool()
        });
        Ok(Self {
            records,
            changing,
            frozen,
        })
    }

    /// The size of the weights that the optimizer changes.
    pub fn trained_bytes(&self) -> u64 {
        let trained = (self.changing.iter()).filter(|it| it.source.role == Role::Trainable);
        let bits = trained.map(|it| it.shape.iter().product::<usize>() * it.dtype.bitsize());
        bits.sum::<usize>() as u64 / 8
    }

    /// Writes the frozen weights alone, in bytes that depend on nothing but their names and values,
    /// and notes their checksums in the records.
    pub fn write_frozen(&mut self, out: &mut impl Write) -> io::Result<()> {
        let mut checksums = HashMap::new();
        let borrowed = self.frozen.iter().map(|it| Planned {
            name: it.name.clone(),
            dtype: it.dtype,
            shape: it.shape.clone(),
            source: &it.source,
        });
        tensor_file::write(out, HashMap::new(), borrowed.collect(), |named, out| {
            let data = read_finite(named)?;
            checksums.insert(&named.name, checksum(&data));
            out.write_all(data.as_bytes())
        })?;
        for record in &mut self.records {
            record.frozen = checksums.get(&record.tensor).cloned();
        }
        Ok(())
    }

    /// Writes the records of all, and the tensors: the frozen ones only if `has_frozen`.
    pub fn write(mut self, has_frozen: bool, out: &mut impl Write) -> io::Result<()> {
        if has_frozen {
            self.changing.append(&mut self.frozen);
        }
        write(&self.records, self.changing, out, read_finite)
    }
}

/// Refuses values that are not finite. A frozen tensor may be infinite, as an attention mask is.
fn read_finite(named: &Named) -> io::Result<TensorData> {
    let data = read(&named.tensor)?;
    match first_non_finite(&data, named.role == Role::Frozen) {
        Some(value) => {
            let parameter = named.name.clone();
            Err(io::Error::other(CheckpointError::NonFinite {
                parameter,
                value,
            }))
        }
        None => Ok(data),
    }
}

pub(super) fn checksum(data: &TensorData) -> String {
    format!("{:016x}", xxh3_64(data.as_bytes()))
}

/// They may have overflowed, which the group's step will find.
pub(super) fn write_gradients(tensors: Vec<Named>, out: &mut impl Write) -> io::Result<()> {
    let (records, stored) = plan(tensors)?;
    write(&records, stored, out, |named| read(&named.tensor))
}

fn write(
    records: &[Record],
    stored: Vec<Planned<Named>>,
    out: &mut impl Write,
    read: impl Fn(&Named) -> io::Result<TensorData>,
) -> io::Result<()> {
    let metadata = HashMap::from([(RECORDS_KEY.to_owned(), serde_json::to_string(records)?)]);
    tensor_file::write(out, metadata, stored, |named, out| {
        out.write_all(read(&named)?.as_bytes())
    })
}

/// Also returns the tensors whose values are to be written.
fn plan(tensors: Vec<Named>) -> io::Result<(Vec<Record>, Vec<Planned<Named>>)> {
    let (mut records, mut stored) = (Vec::new(), Vec::<Planned<Named>>::new());
    let (mut names, mut by_id) = (HashSet::new(), HashMap::<_, Vec<usize>>::new());
    for named in tensors {
        let (name, tensor) = (&named.name, &named.tensor);
        if !names.insert(name.clone()) {
            return Err(io::Error::other(format!(
                "a shared path was numbered to `{name}`, which another parameter has"
            )));
        }
        // Frozen copies are stored once too, for as long as they are equal.
        let (earlier, mut twin) = (by_id.entry(named.id).or_default(), None);
        for other in earlier.iter().map(|&index| &stored[index]) {
            if twin.is_none() && is_same(&other.source.tensor, tensor)? {
                twin = Some(&other.name);
            }
        }
        records.push(Record {
            name: name.clone(),
            path: named.path.clone(),
            id: named.id.to_string(),
            shape: tensor.shape().to_vec(),
            dtype: label(tensor.dtype()),
            tensor: twin.unwrap_or(name).clone(),
            frozen: None,
        });
        if twin.is_none() {
            earlier.push(stored.len());
            stored.push(Planned {
                name: name.clone(),
                dtype: file_dtype(tensor.dtype()),
                shape: match tensor.dtype() {
                    DType::QFloat(_) => vec![read(tensor)?.as_bytes().len()],
                    _ => tensor.shape().to_vec(),
                },
                source: named,
            });
        }
    }
    Ok((records, stored))
}

fn is_same(a: &DispatchTensor, b: &DispatchTensor) -> io::Result<bool> {
    Ok((a.shape(), a.dtype()) == (b.shape(), b.dtype())
        && read(a)?.as_bytes() == read(b)?.as_bytes())
}

fn file_dtype(dtype: DType) -> Dtype {
    match dtype {
        DType::F64 => Dtype::F64,
        DType::F32 | DType::Flex32 => Dtype::F32,
        DType::F16 => Dtype::F16,
        DType::BF16 => Dtype::BF16,
        DType::Bool(_) => Dtype::BOOL,
        _ => (INTEGERS.iter().find(|pair| pair.0 == dtype)).map_or(Dtype::U8, |pair| pair.1),
    }
}

fn read(tensor: &DispatchTensor) -> io::Result<TensorData> {
    let data = tensor_file::read(tensor).map_err(io::Error::other)?;
    Ok(if data.dtype().is_bool() {
        data.convert_dtype(BOOL)
    } else {
        data
    })
}

fn is_integer(dtype: DType) -> bool {
    dtype.is_int() || dtype.is_uint()
}

/// Its errors are reasons, for the caller to name the file or the parameter.
pub(super) struct TensorFile<'a> {
    pub records: Vec<Record>,
    tensors: SafeTensors<'a>,
}

impl<'a> TensorFile<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Box<dyn std::error::Error>> {
        let (_, header) = SafeTensors::read_metadata(bytes)?;
        let records = (header.metadata().as_ref()).and_then(|notes| notes.get(RECORDS_KEY));
        Ok(Self {
            records: serde_json::from_str(records.ok_or("it lists no parameters")?)?,
            tensors: SafeTensors::deserialize(bytes)?,
        })
    }

    /// A file of frozen weights, whose records are in the checkpoint's own file.
    pub fn parse_frozen(bytes: &'a [u8]) -> Result<Self, Box<dyn std::error::Error>> {
        Ok(Self {
            records: Vec::new(),
            tensors: SafeTensors::deserialize(bytes)?,
        })
    }

    /// The record's values in `dtype`, on the device of `beside` and with or without autodiff as that is.
    pub fn tensor(
        &self,
        record: &Record,
        dtype: DType,
        beside: &DispatchTensor,
    ) -> Result<DispatchTensor, Box<dyn std::error::Error>> {
        let view = self.tensors.tensor(&record.tensor)?;
        let stored_as = match INTEGERS.iter().find(|pair| pair.1 == view.dtype()) {
            Some(&(integer, _)) if is_integer(dtype) => integer,
            _ if dtype.is_bool() => BOOL,
            _ => dtype,
        };
        let stored =
            TensorData::try_from_bytes_vec(view.data().to_vec(), record.shape.clone(), stored_as)?;
        if is_integer(dtype) && !holds(dtype, &stored) {
            return Err(format!("its values do not fit the model's {}", dtype.name()).into());
        }
        Ok(upload(stored.try_cast(dtype)?, beside))
    }
}

/// Burn panics on an integer that a cast would change.
fn holds(dtype: DType, integers: &TensorData) -> bool {
    let bits = 8 * dtype.size();
    let least = if dtype.is_uint() {
        0
    } else {
        -1_i128 << (bits - 1)
    };
    let range = least..least + (1 << bits);
    if integers.dtype().is_uint() {
        integers
            .iter::<u64>()
            .all(|value| range.contains(&value.into()))
    } else {
        integers
            .iter::<i64>()
            .all(|value| range.contains(&value.into()))
    }
}
