//! Columns as keys.

use std::borrow::Cow;

use anyhow::{Context, Result, ensure};
use arrow_array::{Array, downcast_integer_array};
use arrow_schema::{DataType, Field};

use super::layout::without_dictionary;
use super::read::{bytes_at, look_up};

/// The name of Arrow's extension type.
pub const UUID: &str = "arrow.uuid";

/// A column that can give keys.
pub struct KeyReader {
    is_uuid: bool,
}

impl KeyReader {
    pub fn new(column: &Field) -> Result<Self> {
        let data_type = without_dictionary(column.data_type());
        ensure!(
            data_type.is_string() || data_type.is_binary() || data_type.is_integer(),
            "column `{}` holds {data_type}, and keys are text, bytes, UUIDs or integers",
            column.name()
        );
        let is_uuid = *data_type == DataType::FixedSizeBinary(16)
            && column.extension_type_name() == Some(UUID);
        Ok(Self { is_uuid })
    }

    /// The key at a position, or `None` for a null. Integers and UUIDs become their usual text.
    pub fn key<'a>(&self, array: &'a dyn Array, at: usize) -> Result<Option<Cow<'a, [u8]>>> {
        let Some((values, at)) = look_up(array, at) else {
            return Ok(None);
        };
        let bytes = downcast_integer_array!(
            values => return Ok(Some(values.value(at).to_string().into_bytes().into())),
            other => bytes_at(values, at).with_context(|| format!("it holds {other}"))?
        );
        if !self.is_uuid {
            return Ok(Some(bytes.into()));
        }
        let mut text = format!("{:032x}", u128::from_be_bytes(bytes.try_into()?));
        for at in [20, 16, 12, 8] {
            text.insert(at, '-');
        }
        Ok(Some(text.into_bytes().into()))
    }
}
