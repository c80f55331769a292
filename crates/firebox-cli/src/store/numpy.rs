//! Finding the arrays in npy and npz files.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek};
use std::path::Path;
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use firebox_store::DType;
use npyz::{Endianness, NpyHeader, Order, TypeChar};
use zip::{CompressionMethod, ZipArchive};

use super::tensor::{Origin, Tensor};

const STRUCTURED: &str = "it is a structured array; save each of its fields as an array of its own";

fn element_type(header: &NpyHeader) -> Result<(DType, bool)> {
    ensure!(
        !header.uses_pickled_array(),
        "it holds pickled Python objects, which are never loaded; save numbers in an array of one dtype"
    );
    let npyz::DType::Plain(plain) = header.dtype() else {
        bail!(STRUCTURED);
    };
    let dtype = match (plain.type_char(), plain.size_field()) {
        (TypeChar::Bool, 1) => DType::Bool,
        (TypeChar::Uint, 1) => DType::U8,
        (TypeChar::Uint, 2) => DType::U16,
        (TypeChar::Uint, 4) => DType::U32,
        (TypeChar::Uint, 8) => DType::U64,
        (TypeChar::Int, 1) => DType::I8,
        (TypeChar::Int, 2) => DType::I16,
        (TypeChar::Int, 4) => DType::I32,
        (TypeChar::Int, 8) => DType::I64,
        (TypeChar::Float, 2) => DType::F16,
        (TypeChar::Float, 4) => DType::F32,
        (TypeChar::Float, 8) => DType::F64,
        (TypeChar::Complex, 8) => DType::C64,
        (TypeChar::Complex, 16) => DType::C128,
        _ => bail!(
            "its dtype is `{plain}`, and a store takes booleans, integers, and floats or complex numbers of up to 64 bits a part"
        ),
    };
    Ok((dtype, plain.endianness() == Endianness::Big))
}

/// Reads the header of an npy stream of `len` bytes, which stands at `start` in `origin`.
fn read_header(
    name: &str,
    stream: impl Read,
    len: u64,
    origin: Origin,
    start: u64,
) -> Result<Tensor> {
    let mut stream = stream.take(len);
    // The parser fails on field names in Latin-1, so a list of fields is recognised before it runs.
    let mut opening = Vec::new();
    (&mut stream).take(24).read_to_end(&mut opening)?;
    ensure!(
        !String::from_utf8_lossy(&opening).contains("'descr': ["),
        STRUCTURED
    );
    let header = NpyHeader::from_reader(opening.chain(&mut stream));
    let header = header.context("its npy header is unreadable")?;
    let (dtype, big_endian) = element_type(&header)?;
    let shape = header.shape().iter().map(|&dim| usize::try_from(dim));
    let shape = shape.collect::<Result<Vec<_>, _>>()?;
    let expected = dtype
        .tensor_size(&shape)
        .context("its shape is impossibly large")?;
    let found = stream.limit();
    ensure!(
        found == expected as u64,
        "{}: {dtype} {shape:?} takes {expected} bytes, and {found} follow the header",
        if found < expected as u64 {
            "it is cut short"
        } else {
            "it holds more than one array"
        }
    );
    Ok(Tensor {
        name: name.to_owned(),
        dtype,
        shape,
        origin,
        offset: start + len - found,
        len: expected,
        big_endian,
        column_major: header.order() == Order::Fortran,
    })
}

pub fn scan_npy(path: &Path, file: File) -> Result<Tensor> {
    let stem = path.file_stem().and_then(|stem| stem.to_str());
    let (name, len) = (
        stem.context("its name is not UTF-8")?,
        file.metadata()?.len(),
    );
    read_header(name, file, len, Origin::Given(path.to_owned()), 0)
}

/// Reads the whole archive, to check its checksums. Compressed members are inflated into a
/// temporary file in `scratch`, because rows are later read out of order.
pub fn scan_npz(path: &Path, file: File, scratch: &Path) -> Result<Vec<Tensor>> {
    let archive = ZipArchive::new(BufReader::new(file));
    let mut archive = archive.context("it is a damaged or incomplete zip archive")?;
    let mut inflated = None;
    let mut tensors = Vec::new();
    for index in 0..archive.len() {
        let mut member = archive.by_index(index)?;
        let file_name = member.name()?.into_owned();
        let Some(name) = file_name.strip_suffix(".npy") else {
            bail!("it holds `{file_name}`, which is not an npy array");
        };
        let len = member.size();
        let mut scan = || {
            if member.compression() == CompressionMethod::Stored {
                let start = member
                    .data_start()
                    .context("the archive does not say where it is")?;
                let tensor = read_header(
                    name,
                    &mut member,
                    len,
                    Origin::Given(path.to_owned()),
                    start,
                )?;
                let copied = io::copy(&mut member, &mut io::sink())?;
                ensure!(
                    copied == tensor.len as u64,
                    "the archive misstates its size"
                );
                return Ok(tensor);
            }
            let (file, path) = match &mut inflated {
                Some(inflated) => inflated,
                None => inflated.insert(temporary_file(scratch)?),
            };
            let start = file.stream_position()?;
            // The header is not copied, so the array starts where the header would have.
            let tensor = read_header(name, &mut member, len, Origin::Inflated(Rc::clone(path)), 0)?;
            let copied = io::copy(&mut member, file)?;
            ensure!(
                copied == tensor.len as u64,
                "the archive misstates its size"
            );
            Ok(Tensor {
                offset: start,
                ..tensor
            })
        };
        tensors.push(scan().with_context(|| format!("array `{name}`"))?);
    }
    Ok(tensors)
}

fn temporary_file(folder: &Path) -> Result<(File, Rc<tempfile::TempPath>)> {
    let file = tempfile::NamedTempFile::with_prefix_in(".firebox-import-", folder);
    let file =
        file.with_context(|| format!("cannot make a temporary file in {}", folder.display()))?;
    let (file, path) = file.into_parts();
    Ok((file, Rc::new(path)))
}
