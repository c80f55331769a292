//! One field's rows in the memory of a GPU: one tensor, from which a batch is one `select`.
//!
//! A line of the tensor is a row or, for a padded field, one step of a row; there the first line is
//! zeros, which the padding selects. A field has several such parts only where the device limits a
//! buffer's size, or where rows differ in type or shape.

use std::iter;

use burn::tensor::{DType, Device, Int, Shape, Tensor, TensorData};

use super::indices::Indices;
use crate::Result;
use crate::tensors::{Column, Field, Form, Grid, Misfit, Outline, Shaped, Source, outline, zeroed};

struct Part {
    grid: Grid,
    /// What a line is, before it is flattened.
    line: Shape,
    used: usize,
    first_row: usize,
}

/// The lines of one row.
#[derive(Clone, Copy)]
struct Slot {
    part: usize,
    start: usize,
    lines: usize,
}

#[derive(Default)]
pub(super) struct DeviceColumn {
    parts: Vec<Part>,
    slots: Vec<Slot>,
}

impl DeviceColumn {
    /// Returns false if there is no room for `ahead` more bytes, and the batch if it is at hand.
    pub fn add(&mut self, column: Column, ahead: usize, device: &Device) -> (bool, Option<Source>) {
        match column {
            Column::Stacked(data) => {
                let (shape, line) = (data.shape().clone(), tail(data.shape(), 1));
                let grid = upload(data, shape[0], &line, device);
                let rows = iter::repeat_n(1, shape[0]);
                let has_room = self.append(grid.clone(), line, 0, rows, ahead, device);
                (
                    has_room,
                    Some(Source::Device(Shaped(grid, shape).into(), Vec::new())),
                )
            }
            Column::Padded(ref data, ref lengths, _) => {
                let (dtype, line) = (data.dtype(), tail(data.shape(), 2));
                let (lines, width) = (1 + lengths.iter().sum::<usize>(), line.num_elements());
                let mut bytes = zeroed(dtype, lines * width);
                let mut at = width * dtype.size();
                for row in column.rows() {
                    bytes[at..][..row.bytes.len()].copy_from_slice(row.bytes);
                    at += row.bytes.len();
                }
                let grid =
                    Grid::upload(TensorData::from_bytes(bytes, [lines, width], dtype), device);
                let rows = lengths.iter().copied();
                (self.append(grid, line, 1, rows, ahead, device), None)
            }
            Column::Separate(rows) => {
                for data in rows {
                    let line = data.shape().clone();
                    let part = self.adopt(upload(data, 1, &line, device), line);
                    self.occupy(part, 0, [1].into_iter());
                }
                (true, None)
            }
        }
    }

    /// Appends `grid`, which has some lines of `zeros` and then rows of the given numbers of lines.
    fn append(
        &mut self,
        grid: Grid,
        line: Shape,
        zeros: usize,
        rows: impl Iterator<Item = usize>,
        ahead: usize,
        device: &Device,
    ) -> bool {
        let [lines, width] = grid.dims();
        let ahead = ahead.checked_div(width * grid.dtype().size()).unwrap_or(0);
        let room = self.make_room(grid.dtype(), &line, [zeros, lines - zeros], ahead, device);
        let Some(index) = room else {
            let part = self.adopt(grid, line);
            self.occupy(part, zeros, rows);
            return ahead == 0;
        };
        let part = &mut self.parts[index];
        // A part needs its zeros once.
        let skipped = if part.used == 0 { 0 } else { zeros };
        let start = part.used + zeros - skipped;
        if lines > skipped && width > 0 {
            part.grid.write(part.used, grid.rows(skipped..lines));
        }
        self.occupy(index, start, rows);
        true
    }

    /// A part with `needed` free lines: the last of this type, that one enlarged, or a new one.
    fn make_room(
        &mut self,
        dtype: DType,
        line: &Shape,
        [zeros, needed]: [usize; 2],
        mut ahead: usize,
        device: &Device,
    ) -> Option<usize> {
        let allocate = |lines| Grid::allocate([lines, line.num_elements()], dtype, device);
        let is_alike = |part: &Part| part.grid.dtype() == dtype && part.line == *line;
        if let Some(index) = self.parts.iter().rposition(is_alike) {
            let Part { grid, used, .. } = &mut self.parts[index];
            if grid.dims()[0] - *used >= needed {
                return Some(index);
            }
            if ahead > 0
                && let Some(mut larger) = allocate(*used + needed + ahead)
            {
                larger.write(0, grid.clone().rows(0..*used));
                *grid = larger;
                return Some(index);
            }
        }
        // Burn does not tell a buffer's limit, so it is found by asking for less and less.
        while ahead > 0 {
            if let Some(grid) = allocate(zeros + needed + ahead) {
                return Some(self.adopt(grid, line.clone()));
            }
            ahead = if ahead > needed { ahead / 2 } else { 0 };
        }
        None
    }

    fn adopt(&mut self, grid: Grid, line: Shape) -> usize {
        self.parts.push(Part {
            grid,
            line,
            used: 0,
            first_row: self.slots.len(),
        });
        self.parts.len() - 1
    }

    fn occupy(&mut self, part: usize, mut start: usize, rows: impl Iterator<Item = usize>) {
        for lines in rows {
            self.slots.push(Slot { part, start, lines });
            start += lines;
        }
        self.parts[part].used = start;
    }

    pub fn truncate(&mut self, len: usize) {
        for slot in self.slots.drain(len..).rev() {
            self.parts[slot.part].used = slot.start;
        }
        while self.parts.pop_if(|part| part.first_row >= len).is_some() {}
    }

    /// The newest part is the one that a device which is running out of room would have refused.
    pub fn confirm(&self) -> Result<()> {
        self.parts.last().map_or(Ok(()), |part| part.grid.confirm())
    }

    /// Works out how to take `rows`, and adds the lists that this needs to `indices`.
    pub fn plan(
        &self,
        field: &Field,
        rows: &[usize],
        indices: &mut Indices,
    ) -> Result<Plan<'_>, Misfit> {
        let slots: Vec<_> = rows.iter().map(|&row| self.slots[row]).collect();
        let first = slots[0].part;
        // For each line of the batch, its part and its line there.
        let mut wanted = Vec::with_capacity(slots.len());
        let (mut shape, mut lengths) = (vec![slots.len()], Vec::new());
        match field.form {
            Form::Separate => {
                let parts = slots.iter().map(|slot| &self.parts[slot.part]);
                let rows = parts.map(|part| Shaped(part.grid.clone(), part.line.clone()));
                return Ok(Plan::Ready(Source::DeviceRows(rows.collect())));
            }
            Form::Stacked => wanted.extend(slots.iter().map(|slot| (slot.part, slot.start))),
            Form::Padded(side) => {
                lengths = slots.iter().map(|slot| slot.lines).collect();
                let steps = field.steps(&lengths);
                shape.push(steps);
                for slot in &slots {
                    let before = side.start(slot.lines, steps);
                    let padding = |steps| iter::repeat_n((slot.part, 0), steps);
                    let own = (slot.start..slot.start + slot.lines).map(|line| (slot.part, line));
                    wanted.extend(padding(before).chain(own));
                    wanted.extend(padding(steps - before - slot.lines));
                }
            }
        }
        for (row, &slot) in slots.iter().enumerate() {
            if slot.part != first {
                let fit =
                    field.check_pair(&self.outline(field, slots[0]), &self.outline(field, slot));
                fit.map_err(|reason| Misfit { row, reason })?;
            }
        }
        let shape = Shape::from([&shape, self.parts[first].line.as_slice()].concat());
        if shape.num_elements() == 0 {
            let nothing = Shaped(self.parts[first].grid.clone(), shape);
            return Ok(Plan::Ready(Source::Device(nothing.into(), lengths)));
        }
        let (pieces, order) = self.split(&wanted, indices);
        Ok(Plan::Select {
            pieces,
            order,
            shape,
            lengths,
        })
    }

    /// A list for each part that has some of the `wanted` lines and, if those are several, the list
    /// that puts their lines in order.
    fn split(
        &self,
        wanted: &[(usize, usize)],
        indices: &mut Indices,
    ) -> (Vec<(&Grid, usize)>, Option<usize>) {
        let mut by_part = Vec::from_iter(0..wanted.len());
        by_part.sort_by_key(|&position| wanted[position].0);
        let piece = |positions: &[usize]| {
            let lines = Vec::from_iter(positions.iter().map(|&at| wanted[at].1 as i32));
            (
                &self.parts[wanted[positions[0]].0].grid,
                indices.add(&lines),
            )
        };
        let same_part = |&a: &usize, &b: &usize| wanted[a].0 == wanted[b].0;
        let pieces: Vec<_> = by_part.chunk_by(same_part).map(piece).collect();
        let order = (pieces.len() > 1).then(|| {
            let mut order = vec![0; wanted.len()];
            for (&position, line) in by_part.iter().zip(0..) {
                order[position] = line;
            }
            indices.add(&order)
        });
        (pieces, order)
    }

    fn outline(&self, field: &Field, slot: Slot) -> Outline {
        let Part { grid, line, .. } = &self.parts[slot.part];
        let length = field.has_lengths().then_some(slot.lines);
        outline(grid.dtype(), [length.as_slice(), line.as_slice()].concat())
    }
}

/// How to take one field of a batch. Lists of indices go by their numbers.
pub(super) enum Plan<'a> {
    Ready(Source),
    Select {
        pieces: Vec<(&'a Grid, usize)>,
        order: Option<usize>,
        shape: Shape,
        lengths: Vec<usize>,
    },
}

impl Plan<'_> {
    pub fn run(self, lists: &[Tensor<1, Int>]) -> Source {
        match self {
            Self::Ready(source) => source,
            Self::Select {
                pieces,
                order,
                shape,
                lengths,
            } => {
                let select = |&(grid, list): &(&Grid, usize)| grid.select(lists[list].clone());
                let grid = match order {
                    None => select(&pieces[0]),
                    Some(order) => {
                        select(&(&Grid::cat(pieces.iter().map(select).collect()), order))
                    }
                };
                Source::Device(Shaped(grid, shape).into(), lengths)
            }
        }
    }
}

fn tail(shape: &Shape, from: usize) -> Shape {
    Shape::from(&shape.as_slice()[from..])
}

fn upload(data: TensorData, lines: usize, line: &Shape, device: &Device) -> Grid {
    let (bytes, _, dtype) = data.into_parts();
    let flat = TensorData::from_bytes(bytes, [lines, line.num_elements()], dtype);
    Grid::upload(flat, device)
}
