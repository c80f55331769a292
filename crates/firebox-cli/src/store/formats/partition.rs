//! The columns that a partitioned table keeps in its folders' names, as in `label=3/part-0.parquet`.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;

use anyhow::{Context, Result};
use arrow_array::types::*;
use arrow_array::{ArrayRef, BooleanArray, PrimitiveArray, StringArray};
use percent_encoding::percent_decode_str;

/// The name that stands for a null.
const NULL: &str = "__HIVE_DEFAULT_PARTITION__";
/// The types that a folder's name can show by itself, in pandas' words. Text is what is left.
const INFERRED: [&str; 4] = ["int64", "uint64", "bool", "float64"];

/// One folder above a file.
pub struct Partition {
    pub name: String,
    text: String,
    /// Whether the paths alone show that it is a column. A file's metadata may also say so.
    pub is_column: bool,
    /// The type that all files' values have.
    inferred: &'static str,
}

impl Partition {
    /// Those of each file, which comes with the number of its folders that lie within the table.
    /// A folder further up is a column if the files differ in it.
    pub fn of<'a>(files: impl Iterator<Item = (&'a Path, usize)>) -> Vec<Vec<Self>> {
        let mut files = Vec::from_iter(files.map(|(path, within)| Self::above(path, within)));
        let mut texts = HashMap::<_, HashSet<_>>::new();
        for partition in files.iter().flatten() {
            let all = texts.entry(partition.name.clone()).or_default();
            all.insert(partition.text.clone());
        }
        let columns = HashMap::<_, _>::from_iter(texts.into_iter().map(|(name, all)| {
            let fits = |kind: &&str| all.iter().all(|text| parse(text, kind).is_some());
            let inferred = INFERRED.into_iter().find(fits).unwrap_or("unicode");
            (name, (all.len() > 1, inferred))
        }));
        for partition in files.iter_mut().flatten() {
            let (differs, inferred) = columns[&partition.name];
            partition.is_column |= differs;
            partition.inferred = inferred;
        }
        files
    }

    fn above(path: &Path, within: usize) -> Vec<Self> {
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let folders = path.iter().rev().skip(1).enumerate();
        let mut found = Vec::from_iter(folders.filter_map(|(height, folder)| {
            let (name, text) = folder.to_str()?.split_once('=')?;
            Some(Self {
                name: decoded(name),
                text: decoded(text),
                is_column: height < within,
                inferred: "unicode",
            })
        }));
        found.reverse();
        found
    }

    /// An array of its one value, in the type that pandas has `declared`, if any.
    pub fn value(&self, declared: Option<&str>) -> Result<ArrayRef> {
        // The metadata does not say of what type a category is.
        let kind = declared.filter(|&kind| kind != "categorical");
        let (Self { name, text, .. }, kind) = (self, kind.unwrap_or(self.inferred));
        parse(text, kind).with_context(|| format!("its folder `{name}={text}` names no {kind}"))
    }
}

fn parse(text: &str, kind: &str) -> Option<ArrayRef> {
    fn value<T: FromStr>(text: &str) -> Option<Option<T>> {
        match text {
            NULL => Some(None),
            _ => text.to_ascii_lowercase().parse().ok().map(Some),
        }
    }
    fn number<T: ArrowPrimitiveType<Native: FromStr>>(text: &str) -> Option<ArrayRef> {
        let number = value::<T::Native>(text)?;
        Some(Arc::new(PrimitiveArray::<T>::from_iter([number])))
    }
    match kind {
        "bool" => Some(Arc::new(BooleanArray::from(vec![value::<bool>(text)?]))),
        "int8" => number::<Int8Type>(text),
        "int16" => number::<Int16Type>(text),
        "int32" => number::<Int32Type>(text),
        "int64" => number::<Int64Type>(text),
        "uint8" => number::<UInt8Type>(text),
        "uint16" => number::<UInt16Type>(text),
        "uint32" => number::<UInt32Type>(text),
        "uint64" => number::<UInt64Type>(text),
        "float16" => number::<Float16Type>(text),
        "float32" => number::<Float32Type>(text),
        "float64" => number::<Float64Type>(text),
        _ => Some(Arc::new(StringArray::from(vec![
            (text != NULL).then_some(text),
        ]))),
    }
}
