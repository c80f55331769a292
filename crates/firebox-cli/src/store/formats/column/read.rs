//! A column's values as tensors.

use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use arrow_array::cast::AsArray;
use arrow_array::{
    Array, GenericListArray, OffsetSizeTrait, downcast_dictionary_array, downcast_primitive_array,
};
use arrow_buffer::ToByteSlice;
use arrow_schema::DataType;
use firebox_store::DType;

use crate::store::formats::mapping::METADATA_KEY;

/// Reads the rows of one column.
pub struct Reader {
    dtype: DType,
    /// Whether a null among floats stands for NaN.
    null_is_nan: bool,
    /// The length of the last row's lists at each depth, down to the first that is empty.
    pub lens: Vec<usize>,
}

impl Reader {
    pub fn new(dtype: DType, null_is_nan: bool) -> Self {
        Self {
            dtype,
            null_is_nan,
            lens: Vec::new(),
        }
    }

    /// Adds the elements at a position, which is the file's `row`, to `data`.
    pub fn read(
        &mut self,
        (array, at): (&dyn Array, usize),
        row: u64,
        data: &mut Vec<u8>,
    ) -> Result<()> {
        ensure!(
            look_up(array, at).is_some() || self.nan(array).is_some(),
            "row {row} is null"
        );
        let start = data.len();
        self.lens.clear();
        let mut read = self.append(array, at..at + 1, data);
        if read.is_ok() && self.dtype == DType::BF16 {
            read = narrow_to_bf16(data, start);
        }
        read.with_context(|| format!("row {row}"))
    }

    /// What a null in `array` is read as, if anything.
    fn nan(&self, array: &dyn Array) -> Option<&'static [u8]> {
        const NANS: (&[u8], &[u8], &[u8]) = (
            &0x7e00_u16.to_le_bytes(),
            &f32::NAN.to_le_bytes(),
            &f64::NAN.to_le_bytes(),
        );
        match array.data_type() {
            _ if !self.null_is_nan => None,
            DataType::Float16 => Some(NANS.0),
            DataType::Float32 => Some(NANS.1),
            DataType::Float64 => Some(NANS.2),
            _ => None,
        }
    }

    fn append(&mut self, array: &dyn Array, range: Range<usize>, data: &mut Vec<u8>) -> Result<()> {
        if range.is_empty() {
            return Ok(());
        }
        let nulls = array.nulls().filter(|nulls| nulls.null_count() > 0);
        if nulls.is_some_and(|nulls| nulls.slice(range.start, range.len()).null_count() > 0) {
            let nan = self.nan(array).context(HOLDS_NULL)?;
            return range
                .into_iter()
                .try_for_each(|at| match array.is_null(at) {
                    true => extend(data, nan),
                    false => self.append(array, at..at + 1, data),
                });
        }
        match array.data_type() {
            DataType::Null => bail!(HOLDS_NULL),
            DataType::Dictionary(..) => self.append_entries(array, range, data),
            DataType::List(_) => self.append_lists(array.as_list::<i32>(), range, data),
            DataType::LargeList(_) => self.append_lists(array.as_list::<i64>(), range, data),
            &DataType::FixedSizeList(_, len) => {
                let (len, values) = (len as usize, array.as_fixed_size_list().values());
                self.lens.push(len);
                self.append(values, range.start * len..range.end * len, data)
            }
            DataType::Boolean => {
                let flags = array.as_boolean();
                reserve(data, range.len())?;
                data.extend(range.map(|at| u8::from(flags.value(at))));
                Ok(())
            }
            _ => downcast_primitive_array!(
                array => extend(data, array.values()[range].to_byte_slice()),
                other => {
                    let bytes = bytes_at(array, range.start);
                    let bytes = bytes.with_context(|| format!("it holds {other}"))?;
                    self.lens.push(bytes.len());
                    extend(data, bytes)
                }
            ),
        }
    }

    fn append_lists<O: OffsetSizeTrait>(
        &mut self,
        lists: &GenericListArray<O>,
        range: Range<usize>,
        data: &mut Vec<u8>,
    ) -> Result<()> {
        let offset = |at: usize| lists.value_offsets()[at].as_usize();
        let mut each = range.clone().map(|at| offset(at + 1) - offset(at));
        let len = each.next().unwrap_or(0);
        if let Some(other) = each.find(|&other| other != len) {
            bail!("it holds lists of {len} and of {other} elements, which make no tensor");
        }
        self.lens.push(len);
        self.append(lists.values(), offset(range.start)..offset(range.end), data)
    }

    fn append_entries(
        &mut self,
        dictionary: &dyn Array,
        range: Range<usize>,
        data: &mut Vec<u8>,
    ) -> Result<()> {
        let (depth, first) = (self.lens.len(), range.start);
        for at in range {
            let (values, entry) = look_up(dictionary, at).context(HOLDS_NULL)?;
            let before = self.lens.split_off(depth);
            self.append(values, entry..entry + 1, data)?;
            ensure!(
                at == first || before == self.lens[depth..],
                "it holds lists of different lengths, which make no tensor"
            );
        }
        Ok(())
    }
}

const HOLDS_NULL: &str = "it holds a null";

fn reserve(data: &mut Vec<u8>, len: usize) -> Result<()> {
    let reserved = data.try_reserve(len);
    reserved
        .with_context(|| format!("{len} more bytes are past the limit of this process's memory"))
}

fn extend(data: &mut Vec<u8>, bytes: &[u8]) -> Result<()> {
    reserve(data, bytes.len()).map(|()| data.extend_from_slice(bytes))
}

/// Keeps the upper half of each `f32` from `start` on.
fn narrow_to_bf16(data: &mut Vec<u8>, start: usize) -> Result<()> {
    let count = (data.len() - start) / 4;
    for index in 0..count {
        let wide = start + 4 * index;
        ensure!(
            data[wide..wide + 2] == [0, 0],
            "it holds a number that is no bf16, though the column's `{METADATA_KEY}` metadata says so"
        );
        data.copy_within(wide + 2..wide + 4, start + 2 * index);
    }
    data.truncate(start + 2 * count);
    Ok(())
}

/// Where the value at a position is, looking through a dictionary. `None` if it is null.
pub fn look_up(array: &dyn Array, at: usize) -> Option<(&dyn Array, usize)> {
    let (values, at) = downcast_dictionary_array!(
        array => (array.values().as_ref(), array.key(at)?),
        _ => (array, at)
    );
    (values.is_valid(at) && !values.data_type().is_null()).then_some((values, at))
}

pub fn bytes_at(array: &dyn Array, at: usize) -> Option<&[u8]> {
    Some(match array.data_type() {
        DataType::Utf8 => array.as_string::<i32>().value(at).as_bytes(),
        DataType::LargeUtf8 => array.as_string::<i64>().value(at).as_bytes(),
        DataType::Utf8View => array.as_string_view().value(at).as_bytes(),
        DataType::Binary => array.as_binary::<i32>().value(at),
        DataType::LargeBinary => array.as_binary::<i64>().value(at),
        DataType::BinaryView => array.as_binary_view().value(at),
        DataType::FixedSizeBinary(_) => array.as_fixed_size_binary().value(at),
        _ => return None,
    })
}
