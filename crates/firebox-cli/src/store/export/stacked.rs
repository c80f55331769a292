//! Each field as one tensor with a row for each record, and a key file beside them.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use firebox_store::{DEFAULT_FIELD, DType, Records, display_key};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use super::outputs::Outputs;
use super::pass::Region;
use super::survey::Survey;
use crate::store::formats::mapping::{Mapping, Place, stand_in};
use crate::store::formats::rows::{Choice, Dim};
use crate::store::formats::tensor::temporary_file;
use crate::store::formats::{npy, safetensors};
use crate::store::keys::file::as_line;

/// One field of all the records.
struct Stack {
    name: String,
    dtype: DType,
    shape: Vec<usize>,
    len: usize,
}

impl Stack {
    fn npy_header(&self) -> Result<Vec<u8>> {
        npy::header(self.dtype, &self.shape).with_context(|| format!("field `{}`", self.name))
    }
}

/// Each `write_` method returns the paths that it wrote.
pub struct Stacked<'a> {
    survey: Survey<'a>,
    stacks: Vec<Stack>,
    outputs: Outputs<'a>,
}

impl<'a> Stacked<'a> {
    pub fn survey(records: &'a Records, choice: Choice<'a>, outputs: Outputs<'a>) -> Result<Self> {
        let mut lines = BufWriter::new(outputs.key_file());
        let survey = Survey::take(records, choice, |key, layouts| {
            let shown = display_key(key);
            if let Some(ragged) = layouts
                .iter()
                .find(|layout| layout.dims.contains(&Dim::Varying))
            {
                bail!(
                    "record `{shown}` has another shape than those before it ({ragged}), so they cannot be stacked; export to .parquet, or choose fields with --columns"
                );
            }
            let line = as_line(key).with_context(|| {
                format!("the key `{shown}` cannot be a line of a key file; export to .parquet")
            })?;
            Ok(writeln!(lines, "{line}")?)
        })?;
        lines.into_inner().map_err(io::IntoInnerError::into_error)?;
        let stacks = survey.layouts.iter().map(|layout| {
            let dims = layout.dims.iter().filter_map(|dim| match dim {
                Dim::Fixed(len) => Some(*len),
                Dim::Varying => None,
            });
            let shape = Vec::from_iter([survey.rows()].into_iter().chain(dims));
            Ok(Stack {
                name: layout.name.clone(),
                dtype: layout.dtype,
                len: layout
                    .dtype
                    .tensor_size(&shape)
                    .context("a field is too large")?,
                shape,
            })
        });
        Ok(Self {
            stacks: stacks.collect::<Result<_>>()?,
            survey,
            outputs,
        })
    }

    /// An npy file holds one array, so several fields go to `OUT.FIELD.npy`.
    pub fn write_npy(self) -> Result<Vec<PathBuf>> {
        let mut names = HashSet::new();
        let mut paths = Vec::new();
        for Stack { name, .. } in &self.stacks {
            let mut path = self.outputs.out.to_owned();
            if self.stacks.len() > 1 {
                let is_safe = name
                    .chars()
                    .all(|c| c.is_alphanumeric() || "._-@".contains(c));
                ensure!(
                    is_safe && names.insert(name.to_lowercase()),
                    "field `{name}` cannot name a file of its own; export to .npz"
                );
                path.set_extension(format!("{name}.npy"));
            }
            paths.push(path);
        }
        let files = self.outputs.create(&paths)?;
        let regions = files.iter().zip(&self.stacks).map(|(file, stack)| {
            let header = stack.npy_header()?;
            file.as_file().write_all(&header)?;
            Ok(self.region(file.as_file(), header.len()))
        });
        self.fill(regions.collect::<Result<_>>()?)?;
        self.outputs.commit(paths, files)
    }

    pub fn write_safetensors(self) -> Result<Vec<PathBuf>> {
        // Largest elements first, because readers need each tensor aligned.
        let mut order = Vec::from_iter(self.stacks.iter().enumerate());
        order.sort_by_key(|(_, stack)| Reverse(stack.dtype.size()));
        let (mut entries, mut mapping) = (Vec::new(), Mapping::default());
        let (mut starts, mut end) = (vec![0; order.len()], 0);
        for (
            position,
            Stack {
                name,
                dtype,
                shape,
                len,
            },
        ) in order
        {
            ensure!(
                name != safetensors::RESERVED_NAME,
                "safetensors allows no tensor named `{name}`"
            );
            entries.push((name.clone(), safetensors::entry(*dtype, shape, end)?));
            starts[position] = end;
            end += len;
            if stand_in(*dtype).is_some() {
                let place = Place {
                    key: name.as_bytes().into(),
                    field: DEFAULT_FIELD.to_owned(),
                    position: 0,
                    dtype: Some(dtype.to_string()),
                };
                mapping.tensors.insert(name.clone(), place);
            }
        }
        let (paths, header) = (
            vec![self.outputs.out.to_owned()],
            safetensors::header(entries, &mapping)?,
        );
        let files = self.outputs.create(&paths)?;
        files[0].as_file().write_all(&header)?;
        let regions = starts
            .iter()
            .map(|start| self.region(files[0].as_file(), header.len() + start));
        self.fill(regions.collect())?;
        self.outputs.commit(paths, files)
    }

    /// An archive takes one member at a time: the largest field goes straight in, while the
    /// others wait in a temporary file.
    pub fn write_npz(self) -> Result<Vec<PathBuf>> {
        let headers = self
            .stacks
            .iter()
            .map(Stack::npy_header)
            .collect::<Result<Vec<_>>>()?;
        let paths = vec![self.outputs.out.to_owned()];
        let files = self.outputs.create(&paths)?;
        let mut waiting = temporary_file(&std::path::absolute(&paths[0])?.with_file_name(""))?;
        let mut archive = ZipWriter::new(BufWriter::new(files[0].as_file()));
        let start_member = |archive: &mut ZipWriter<_>, position: usize| -> Result<()> {
            let options = SimpleFileOptions::default()
                .compression_method(CompressionMethod::Stored)
                .large_file(true);
            archive.start_file(format!("{}.npy", self.stacks[position].name), options)?;
            Ok(archive.write_all(&headers[position])?)
        };

        let positions = 0..self.stacks.len();
        let largest = positions
            .clone()
            .max_by_key(|&position| self.stacks[position].len)
            .unwrap_or(0);
        let others = positions.filter(|&position| position != largest);
        start_member(&mut archive, largest)?;
        let (mut writers, mut end) = (Vec::new(), 0);
        for position in others.clone() {
            writers.push(self.region(&waiting, end));
            end += self.stacks[position].len;
        }
        writers.insert(largest, Box::new(&mut archive));
        self.fill(writers)?;

        waiting.rewind()?;
        for position in others {
            start_member(&mut archive, position)?;
            io::copy(
                &mut (&waiting).take(self.stacks[position].len as u64),
                &mut archive,
            )?;
        }
        archive.finish()?.flush()?;
        self.outputs.commit(paths, files)
    }

    fn region<'f>(&self, file: &'f File, start: usize) -> Box<dyn Write + 'f> {
        Box::new(Region::buffered(file, start as u64, self.stacks.len()))
    }

    /// Writes each field's rows to the writer at its position.
    fn fill(&self, mut writers: Vec<Box<dyn Write + '_>>) -> Result<()> {
        self.survey.for_each_row(|_, fields| {
            let mut pairs = writers.iter_mut().zip(fields);
            Ok(pairs.try_for_each(|(writer, field)| writer.write_all(field.data()))?)
        })?;
        Ok(writers.iter_mut().try_for_each(Write::flush)?)
    }
}
