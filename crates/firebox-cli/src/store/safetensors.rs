//! Finding the tensors in a safetensors file, without reading them.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use firebox_store::DType;
use safetensors::Dtype;
use safetensors::tensor::Metadata;

use super::mapping::{METADATA_KEY, Mapping};
use super::tensor::{Origin, Tensor};

/// The longest header that safetensors readers accept.
pub const MAX_HEADER_LEN: u64 = 100_000_000;

/// The dtypes that both formats have.
pub const DTYPES: [(DType, Dtype); 16] = [
    (DType::Bool, Dtype::BOOL),
    (DType::U8, Dtype::U8),
    (DType::U16, Dtype::U16),
    (DType::U32, Dtype::U32),
    (DType::U64, Dtype::U64),
    (DType::I8, Dtype::I8),
    (DType::I16, Dtype::I16),
    (DType::I32, Dtype::I32),
    (DType::I64, Dtype::I64),
    (DType::F8E4M3, Dtype::F8_E4M3),
    (DType::F8E5M2, Dtype::F8_E5M2),
    (DType::F16, Dtype::F16),
    (DType::BF16, Dtype::BF16),
    (DType::F32, Dtype::F32),
    (DType::F64, Dtype::F64),
    (DType::C64, Dtype::C64),
];

/// The tensors in the order they are stored, and the mapping if the file is an export.
pub fn scan(path: &Path, mut file: File) -> Result<(Vec<Tensor>, Option<Mapping>)> {
    let mut header_len = [0; 8];
    file.read_exact(&mut header_len)?;
    let (header_len, file_len) = (u64::from_le_bytes(header_len), file.metadata()?.len());
    ensure!(
        header_len <= MAX_HEADER_LEN.min(file_len - 8),
        "its safetensors header claims {header_len} bytes, in a file of {file_len}"
    );
    let mut header = vec![0; header_len as usize];
    file.read_exact(&mut header)?;
    let header: Metadata =
        serde_json::from_slice(&header).context("its safetensors header is wrong")?;
    let (start, expected) = (8 + header_len, header.data_len() as u64);
    let found = file_len - start;
    ensure!(
        found == expected,
        "it is {}: its tensors take {expected} bytes, and {found} follow the header",
        if found < expected {
            "cut short"
        } else {
            "too long"
        }
    );

    let mut infos = Vec::from_iter(header.tensors());
    infos.sort_by(|(a, a_info), (b, b_info)| {
        (a_info.data_offsets, a).cmp(&(b_info.data_offsets, b))
    });
    let tensors = infos.into_iter().map(|(name, info)| {
        let shared = DTYPES.iter().find(|(_, theirs)| *theirs == info.dtype);
        let (dtype, _) = shared.with_context(|| {
            format!(
                "tensor `{name}` has dtype {}, which a store does not take",
                info.dtype
            )
        })?;
        let (from, to) = info.data_offsets;
        Ok(Tensor {
            name,
            dtype: *dtype,
            shape: info.shape.clone(),
            origin: Origin::Given(path.to_owned()),
            offset: start + from as u64,
            len: to - from,
            big_endian: false,
            column_major: false,
        })
    });
    let mapping = header
        .metadata()
        .as_ref()
        .and_then(|metadata| metadata.get(METADATA_KEY));
    let mapping = mapping.map(|text| Mapping::parse(text)).transpose()?;
    Ok((tensors.collect::<Result<_>>()?, mapping))
}
