//! Rows as the store's records, and back.

use firebox_cache_policy::{Miss, is_stamp_field, stamp_fields};
use firebox_store::{self as store, Record, Store};

use crate::key::KeyRef;
use crate::tensors::{Column, Field, Outline, RowView, burn_dtype, outline, stored_dtype};
use crate::{Error, Result};

/// The error for a reader that has no module to compute the record with.
pub(crate) fn unusable(miss: Miss, key: KeyRef<'_>) -> Error {
    let state = match miss {
        Miss::Absent => "missing",
        Miss::Stale => "of another version or input",
        Miss::Damaged => "damaged",
        Miss::NonFinite => "not finite",
    };
    Error::Unusable {
        key: key.text(),
        state,
    }
}

/// Reads and verifies the record of each key.
pub(crate) fn look_up(store: &Store, keys: &[KeyRef<'_>]) -> Result<Vec<Result<Record, Miss>>> {
    let lookups = store.get_many(keys)?.into_iter().zip(keys);
    let outcomes = lookups.map(|(lookup, key)| key.stamp().judge(&lookup).cloned());
    Ok(outcomes.collect())
}

/// The stored field that answers for `field`. A lone tensor takes a lone field of any name.
pub(crate) fn find<'a>(record: &'a Record, field: &Field) -> Result<store::Field<'a>> {
    let tensors = || {
        record
            .fields()
            .filter(|stored| !is_stamp_field(stored.name()))
    };
    let found = record.field(field.stored_name()).or_else(|| {
        let mut all = tensors();
        all.next()
            .filter(|_| field.name.is_empty() && all.next().is_none())
    });
    found.ok_or_else(|| {
        let names: Vec<_> = tensors().map(|stored| stored.name()).collect();
        misfit(
            record.key(),
            format!(
                "it has the fields {names:?}, and no {:?}",
                field.stored_name()
            ),
        )
    })
}

/// One field of a record, checked to be of the kind and rank that `field` asks for.
pub(crate) fn view<'a>(record: &'a Record, field: &Field) -> Result<RowView<'a>> {
    let stored = find(record, field)?;
    Ok(RowView {
        bytes: stored.data(),
        ..outline_of(record.key(), field, stored.dtype(), stored.shape())?
    })
}

/// A stored type and shape in Burn's terms, checked like [`view`].
pub(crate) fn outline_of(
    key: &[u8],
    field: &Field,
    stored: store::DType,
    shape: &[usize],
) -> Result<Outline> {
    let Some(dtype) = burn_dtype(stored) else {
        return Err(misfit(key, format!("Burn has no type for {stored}")));
    };
    let row = outline(dtype, shape);
    field.check(&row).map_err(|reason| misfit(key, reason))?;
    Ok(row)
}

pub(crate) fn misfit(key: &[u8], reason: String) -> Error {
    Error::Layout {
        key: store::display_key(key).to_string(),
        reason,
    }
}

/// A row as the stored field that answers for `field`.
pub(crate) fn to_stored<'a>(field: &'a Field, row: RowView<'a>) -> Result<store::Field<'a>> {
    let (name, dtype) = (field.stored_name(), stored_dtype(row.dtype)?);
    Ok(store::Field::new(
        name,
        dtype,
        row.shape.to_vec(),
        row.bytes,
    ))
}

/// Stores the given row of `columns` under each key, and returns the bytes of their tensors.
pub(crate) fn put(
    store: &Store,
    layout: &[Field],
    columns: &[Column],
    rows: &[(KeyRef<'_>, usize)],
) -> Result<u64> {
    let stamps = Vec::from_iter(rows.iter().map(|(key, _)| key.stamp().to_bytes()));
    let mut records = Vec::with_capacity(rows.len());
    let mut bytes = 0;
    for (&(key, index), stamp) in rows.iter().zip(&stamps) {
        let mut fields = Vec::with_capacity(columns.len() + stamp.len());
        for (field, column) in layout.iter().zip(columns) {
            let row = column.row(index);
            bytes += row.bytes.len() as u64;
            fields.push(to_stored(field, row)?);
        }
        fields.extend(stamp_fields(stamp));
        records.push((key, fields));
    }
    store.put_many(&records)?;
    Ok(bytes)
}
