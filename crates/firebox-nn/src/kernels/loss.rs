//! Cross-entropy, alone and joined with the projection before it. Both compute their gradients in
//! the forward pass, while the logits are at hand.

use firebox_backend::{Buffer, Isa, Vectors, share, threads_for, vectorize};

use super::lanes::{Floats, exponentiate, for_lanes, largest};
use super::linear::{Linear, Parts};
use super::matrix::{Matrix, ranges};
use super::product::Product;
use super::rows::add_rows;
use super::tile::Start;

pub struct CrossEntropy<'a> {
    vectors: Vectors,
    classes: usize,
    /// None for a row that is ignored.
    labels: &'a [Option<usize>],
    smoothing: f32,
    weights: Option<&'a [f32]>,
    /// Of the weights of all classes.
    sum_of_weights: f32,
    /// One over the weight of all labels; zero if there is none.
    share: f32,
}

impl<'a> CrossEntropy<'a> {
    pub fn new(
        vectors: Vectors,
        classes: usize,
        labels: &'a [Option<usize>],
        smoothing: f32,
        weights: Option<&'a [f32]>,
    ) -> Self {
        let weight = |class: usize| weights.map_or(1.0, |weights| f64::from(weights[class]));
        let total: f64 = labels.iter().flatten().copied().map(weight).sum();
        Self {
            vectors,
            classes,
            labels,
            smoothing,
            weights,
            sum_of_weights: (0..classes).map(weight).sum::<f64>() as f32,
            share: if total == 0.0 {
                0.0
            } else {
                total.recip() as f32
            },
        }
    }

    /// The mean loss and the gradient of the logits.
    pub fn of_logits(&self, logits: &[f32]) -> (f32, Buffer) {
        let mut gradient = Buffer::new(logits.len());
        let loss = self.rows(self.labels, Some(logits), &mut gradient);
        (loss as f32, gradient)
    }

    /// The mean loss of `linear`'s outputs, `rows_at_once` at a time, and the `wanted` gradients. The
    /// weight's lies transposed if `transposes`. Rows that are ignored are never projected.
    pub fn of_projection(
        &self,
        (linear, transposes): (Linear, bool),
        x: Matrix,
        rows_at_once: usize,
        mut wanted: Parts<bool>,
    ) -> (f32, Parts<Option<Buffer>>) {
        let (vectors, width) = (self.vectors, x.columns);
        let rank = linear.adapter.map_or(0, |adapter| adapter.up.rows);
        let kept: Vec<_> = (0..x.rows)
            .filter(|&row| self.labels[row].is_some())
            .collect();
        let lens = [
            x.rows * width,
            width * self.classes,
            self.classes,
            width * rank,
            rank * self.classes,
        ];
        let mut totals: Parts<_> = std::array::from_fn(|part| {
            // The first chunk overwrites the weight's, which is too large to clear for nothing.
            let is_overwritten = part == 1 && !kept.is_empty();
            wanted[part].then(|| if is_overwritten { Buffer::new } else { Buffer::zeroed }(lens[part]))
        });
        wanted[1] = false;
        let mut loss = 0.0;
        for chunk in ranges(kept.len(), rows_at_once) {
            let start = if chunk.start == 0 {
                Start::Zero
            } else {
                Start::Output
            };
            let rows = &kept[chunk];
            let labels: Vec<_> = rows.iter().map(|&row| self.labels[row]).collect();
            let (span, mut copy) = (rows[0]..rows[rows.len() - 1] + 1, None);
            let picked = if span.len() == rows.len() {
                x.rows(span)
            } else {
                let copy = copy.insert(Buffer::new(rows.len() * width));
                for (index, &row) in rows.iter().enumerate() {
                    copy[index * width..][..width].copy_from_slice(x.row(row));
                }
                Matrix::new(copy, rows.len(), width)
            };
            let (mut logits, saved) = linear.forward(picked, None, true);
            loss += self.rows(&labels, None, &mut logits);

            let gradient = Matrix::new(&logits, rows.len(), self.classes);
            let [of_input, of_weight, others @ ..] = &mut totals;
            if let Some(total) = of_weight {
                let product = match transposes {
                    true => Product::new(gradient.transposed(), picked),
                    false => Product::new(picked.transposed(), gradient),
                };
                product.onto(start).write(vectors, total, None);
            }
            let [input, _, parts @ ..] = linear.backward(Some(picked), saved, gradient, wanted);
            if let (Some(total), Some(input)) = (of_input, input) {
                for (index, &row) in rows.iter().enumerate() {
                    total[row * width..][..width].copy_from_slice(&input[index * width..][..width]);
                }
            }
            for (total, part) in others.iter_mut().flatten().zip(parts.iter().flatten()) {
                add_rows(vectors, part, part.len().max(1), total);
            }
        }
        (loss as f32, totals)
    }

    /// These rows' part of the mean. `values` gets their gradient; it holds the logits, unless those
    /// are given.
    fn rows(&self, labels: &[Option<usize>], logits: Option<&[f32]>, values: &mut [f32]) -> f64 {
        let classes = self.classes.max(1);
        let rows_each = (4096 / classes).clamp(1, 256);
        let mut losses = vec![0.0; labels.len().div_ceil(rows_each)];
        let threads = threads_for(values.len() + 100 * labels.len());
        let tasks = values.chunks_mut(rows_each * classes).zip(&mut losses);
        share(threads, tasks.enumerate(), |(task, (values, loss))| {
            if let Some(logits) = logits {
                values.copy_from_slice(&logits[task * rows_each * classes..][..values.len()]);
            }
            vectorize!(self.vectors, |isa| {
                for (row, label) in values.chunks_mut(classes).zip(&labels[task * rows_each..]) {
                    match *label {
                        Some(label) => *loss += f64::from(self.row(isa, label, row)),
                        None => row.fill(0.0),
                    }
                }
            });
        });
        losses.iter().sum::<f64>() * f64::from(self.share)
    }

    #[inline(always)]
    fn row<S: Isa>(&self, isa: S, label: usize, row: &mut [f32]) -> f32 {
        // The target is `on_label` at the label, plus `on_each` times a class's weight everywhere.
        let on_label = (1.0 - self.smoothing) * self.weights.map_or(1.0, |weights| weights[label]);
        let on_each = self.smoothing / self.classes as f32;
        let mass = on_label + on_each * self.sum_of_weights;

        let largest = largest(isa, row);
        let mut aimed_at = on_label * (row[label] - largest);
        if on_each > 0.0 {
            let mut sum = Floats::of(isa, 0.0);
            for_lanes!(isa, row.len(), |at| {
                let logits = at.or(at.load(row) - largest, 0.0);
                match self.weights {
                    Some(weights) => sum = logits.mul_add(at.load(weights), sum),
                    None => sum = sum + logits,
                }
            });
            aimed_at += on_each * sum.sum();
        }
        let sum = exponentiate(isa, row, largest, 1.0);
        let (factor, on_each) = (mass / sum * self.share, on_each * self.share);
        for_lanes!(isa, row.len(), |at| match self.weights {
            Some(weights) => at.store(row, at.load(row) * factor - at.load(weights) * on_each),
            None => at.store(row, at.load(row) * factor - on_each),
        });
        row[label] -= on_label * self.share;
        mass * sum.ln() - aimed_at
    }
}
