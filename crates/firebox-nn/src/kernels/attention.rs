//! Attention on a few dozen queries at a time. Their scores stay in the core's cache, and the
//! backward pass computes them again, so memory grows with the length and not with its square.
//!
//! Queries, keys, values and results lie as `[batch, position, head, depth]`.

use std::ops::Range;

use firebox_backend::{Buffer, Isa, Vectors, share, threads_for, vectorize, with_scratch};

use super::copy::{copy, packed_len};
use super::dropout::{Mask, dropped};
use super::lanes::{Floats, exponentiate, for_lanes, largest};
use super::matrix::{Matrix, MatrixMut, even_size, ranges};
use super::panels::Panels;
use super::product::cycles;
use super::tile::{Start, TILE_ROWS};

/// The queries in a block.
const MOST_ROWS: usize = 11 * TILE_ROWS;

#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    pub batch: usize,
    pub heads: usize,
    /// Of keys and values. It divides `heads`.
    pub shared_heads: usize,
    pub queries: usize,
    pub keys: usize,
    pub depth: usize,
    pub value_depth: usize,
}

/// Which keys are hidden from a query, as `[batch, head, query, key]`.
pub struct Hidden {
    pub flags: Vec<bool>,
    /// Zero for an axis that the flags are repeated along.
    pub strides: [usize; 3],
}

pub struct Attention {
    pub vectors: Vectors,
    pub sizes: Sizes,
    pub scale: f32,
    /// The last query sees every key, and each before it one fewer.
    pub causal: bool,
    /// Adds one to softmax's denominator.
    pub quiet: bool,
    pub hidden: Vec<Hidden>,
    pub dropout: Option<Mask>,
}

/// Some queries of one head, and the number of keys up to the last that any of them sees.
struct Block {
    batch: usize,
    head: usize,
    queries: Range<usize>,
    keys: usize,
}

impl Attention {
    pub fn forward(&self, [query, key, value]: [&[f32]; 3]) -> Buffer {
        let (vectors, sizes) = (self.vectors, self.sizes);
        let (rows, columns) = (sizes.batch * sizes.queries, sizes.heads * sizes.value_depth);
        let mut out = Buffer::new(rows * columns);
        let heads =
            MatrixMut::new(&mut out, rows, columns).blocks(sizes.queries, sizes.value_depth);
        let room = self.room_for_keys(sizes.depth) + self.room_for_keys(sizes.value_depth);
        share(self.threads(), heads, |([top, left], mut out)| {
            let (batch, head) = (top / sizes.queries, left / sizes.value_depth);
            let [key, value] = self.keys_and_values(key, value, batch, head / self.group());
            with_scratch(room + self.room_for_scores(), |mut room| {
                let key = Panels::pack(vectors, key.transposed(), &mut room);
                let value = Panels::pack(vectors, value, &mut room);
                for block in self.blocks(batch, head) {
                    let query = self.of_queries(query, sizes.depth, &block);
                    key.multiply(query, Start::Zero, self.scores_mut(room, &block));
                    let mut scores = self.scores_mut(room, &block);
                    vectorize!(vectors, |isa| self.weigh(isa, &block, &mut scores));
                    let out = out.block(block.queries.clone(), 0..sizes.value_depth);
                    value.multiply(self.scores(room, &block), Start::Zero, out);
                }
            });
        });
        out
    }

    /// The gradients of the queries, the keys and the values.
    pub fn backward(&self, inputs: [&[f32]; 3], gradient: &[f32]) -> [Buffer; 3] {
        let sizes = self.sizes;
        let shapes = [
            (sizes.queries, self.group() * sizes.depth),
            (sizes.keys, sizes.depth),
            (sizes.keys, sizes.value_depth),
        ];
        if shapes.iter().any(|(rows, columns)| rows * columns == 0) {
            return inputs.map(|input| Buffer::zeroed(input.len()));
        }
        let mut gradients = inputs.map(|input| Buffer::new(input.len()));
        let mut parts = gradients
            .iter_mut()
            .zip(shapes)
            .map(|(all, (rows, columns))| {
                MatrixMut::new(all, sizes.batch * rows, sizes.shared_heads * columns)
                    .blocks(rows, columns)
                    .map(|block| block.1)
            });
        let [query, key, value] = [(); 3].map(|()| parts.next().expect("there are three"));
        let tasks = query.zip(key).zip(value).enumerate();
        share(self.threads(), tasks, |(index, ((query, key), value))| {
            let place = [index / sizes.shared_heads, index % sizes.shared_heads];
            self.backward_of_group(place, inputs, gradient, [query, key, value]);
        });
        gradients
    }

    /// One task takes all heads that share their keys, so that it alone adds to their gradient.
    fn backward_of_group(
        &self,
        [batch, shared_head]: [usize; 2],
        [query, key, value]: [&[f32]; 3],
        gradient: &[f32],
        [mut of_query, mut of_key, mut of_value]: [MatrixMut; 3],
    ) {
        let (
            vectors,
            Sizes {
                keys,
                depth,
                value_depth,
                ..
            },
        ) = (self.vectors, self.sizes);
        let [key, value] = self.keys_and_values(key, value, batch, shared_head);
        let room = 3 * self.room_for_keys(depth)
            + 2 * self.room_for_keys(value_depth)
            + 2 * self.room_for_scores()
            + packed_len(vectors, self.block_rows(), depth.max(value_depth));
        with_scratch(room, |mut room| {
            let [key_columns, key_rows, value_columns] =
                [key.transposed(), key, value.transposed()]
                    .map(|matrix| Panels::pack(vectors, matrix, &mut room));
            // In the results, one head's rows lie so far apart that they push each other out of a cache.
            let (key_sums, room) = room.split_at_mut(self.room_for_keys(depth));
            let (value_sums, room) = room.split_at_mut(self.room_for_keys(value_depth));
            let (weights, room) = room.split_at_mut(self.room_for_scores());
            let (slopes, room) = room.split_at_mut(self.room_for_scores());
            key_sums.fill(0.0);
            value_sums.fill(0.0);

            let heads = shared_head * self.group()..(shared_head + 1) * self.group();
            for block in heads.flat_map(|head| self.blocks(batch, head)) {
                let query = self.of_queries(query, depth, &block);
                let gradient = self.of_queries(gradient, value_depth, &block);
                key_columns.multiply(query, Start::Zero, self.scores_mut(weights, &block));
                value_columns.multiply(gradient, Start::Zero, self.scores_mut(slopes, &block));
                let both = [
                    self.scores_mut(weights, &block),
                    self.scores_mut(slopes, &block),
                ];
                vectorize!(vectors, |isa| self.differentiate(isa, &block, both));

                let [weights, slopes] = [&*weights, &*slopes].map(|it| self.scores(it, &block));
                let first = block.head % self.group() * depth;
                let of_query = of_query.block(block.queries.clone(), first..first + depth);
                key_rows.multiply(slopes, Start::Zero, of_query);
                for (left, right, sums) in [
                    (slopes, query, &mut *key_sums),
                    (weights, gradient, &mut *value_sums),
                ] {
                    let sums = MatrixMut::new(sums, block.keys, right.columns);
                    let mut room = &mut *room;
                    let right = Panels::pack(vectors, right, &mut room);
                    right.multiply(left.transposed(), Start::Output, sums);
                }
            }
            copy(vectors, Matrix::new(key_sums, keys, depth), &mut of_key);
            copy(
                vectors,
                Matrix::new(value_sums, keys, value_depth),
                &mut of_value,
            );
        });
    }

    /// Turns scores into the weights of the values.
    #[inline(always)]
    fn weigh<S: Isa>(&self, isa: S, block: &Block, scores: &mut MatrixMut) {
        let factors = self.softmax(isa, block, scores);
        for (index, query) in block.queries.clone().enumerate() {
            let row = scores.row(index);
            let factor = factors[index];
            let mask = self
                .dropout
                .map(|mask| mask.row(self.row_number(block, query)));
            for_lanes!(isa, row.len(), |at| {
                at.store(row, dropped(isa, mask, at, at.load(row) * factor));
            });
        }
    }

    /// Turns scores into weights, and the weights' gradient into that of the scores.
    #[inline(always)]
    fn differentiate<S: Isa>(
        &self,
        isa: S,
        block: &Block,
        [mut scores, mut slopes]: [MatrixMut; 2],
    ) {
        let factors = self.softmax(isa, block, &mut scores);
        for (index, query) in block.queries.clone().enumerate() {
            let (row, slopes) = (scores.row(index), slopes.row(index));
            let factor = factors[index];
            let mask = self
                .dropout
                .map(|mask| mask.row(self.row_number(block, query)));
            let mut sum = Floats::of(isa, 0.0);
            for_lanes!(isa, row.len(), |at| {
                let slope = dropped(isa, mask, at, at.load(slopes));
                at.store(slopes, slope);
                sum = slope.mul_add(at.load(row), sum);
            });
            let mean = sum.sum() * factor;
            for_lanes!(isa, row.len(), |at| {
                let weight = at.load(row) * factor;
                at.store(slopes, (at.load(slopes) - mean) * weight * self.scale);
                at.store(row, dropped(isa, mask, at, weight));
            });
        }
    }

    /// Leaves exponentials in the rows, and returns the factors that make them weights.
    #[inline(always)]
    fn softmax<S: Isa>(&self, isa: S, block: &Block, scores: &mut MatrixMut) -> [f32; MOST_ROWS] {
        // A pass for each stage, so that one row's long chain of latencies overlaps the next one's.
        let mut each = [0.0; MOST_ROWS];
        for (index, query) in block.queries.clone().enumerate() {
            let row = scores.row(index);
            for hidden in &self.hidden {
                for (score, &is_hidden) in row.iter_mut().zip(hidden.row(block, query, block.keys))
                {
                    *score = if is_hidden { f32::NEG_INFINITY } else { *score };
                }
            }
            if self.causal {
                row[self.seen_by(query).min(block.keys)..].fill(f32::NEG_INFINITY);
            }
            each[index] = match largest(isa, row) {
                largest if self.quiet => largest.max(0.0),
                f32::NEG_INFINITY => 0.0,
                largest => largest,
            };
        }
        for (index, value) in each[..block.queries.len()].iter_mut().enumerate() {
            let mut sum = exponentiate(isa, scores.row(index), *value, self.scale);
            if self.quiet {
                sum += (-*value * self.scale).exp();
            }
            *value = if sum == 0.0 { 0.0 } else { sum.recip() };
        }
        each
    }

    fn blocks(&self, batch: usize, head: usize) -> impl Iterator<Item = Block> {
        ranges(self.sizes.queries, self.block_rows()).map(move |queries| {
            let mut block = Block {
                batch,
                head,
                keys: self.seen_by(queries.end - 1),
                queries,
            };
            // Padding at the end costs nothing.
            for padding in self.hidden.iter().filter(|hidden| hidden.strides[2] == 0) {
                let flags = padding.row(&block, 0, block.keys);
                block.keys = flags
                    .iter()
                    .rposition(|flag| !flag)
                    .map_or(0, |last| last + 1);
            }
            // Whole vectors are faster than fewer keys.
            block.keys = packed_len(self.vectors, 1, block.keys).min(self.sizes.keys);
            block
        })
    }

    #[inline(always)]
    fn seen_by(&self, query: usize) -> usize {
        match self.causal {
            true => (query + 1 + self.sizes.keys).saturating_sub(self.sizes.queries),
            false => self.sizes.keys,
        }
    }

    #[inline(always)]
    fn row_number(&self, block: &Block, query: usize) -> usize {
        (block.batch * self.sizes.heads + block.head) * self.sizes.queries + query
    }

    fn group(&self) -> usize {
        self.sizes.heads / self.sizes.shared_heads
    }

    fn block_rows(&self) -> usize {
        let most = ((1 << 15) / self.sizes.keys.max(1)).clamp(4 * TILE_ROWS, MOST_ROWS);
        even_size(self.sizes.queries, most, TILE_ROWS)
    }

    fn threads(&self) -> usize {
        let sizes = self.sizes;
        let scores = sizes.batch * sizes.heads * sizes.queries.max(TILE_ROWS) * sizes.keys;
        threads_for(cycles(
            self.vectors,
            scores * (sizes.depth + sizes.value_depth),
        ))
    }

    /// Enough for one head's keys, packed either way round.
    fn room_for_keys(&self, depth: usize) -> usize {
        self.sizes.keys.next_multiple_of(16) * depth.next_multiple_of(16)
    }

    /// An odd number of cache lines, so that a column's elements fall into different cache sets.
    fn score_stride(&self) -> usize {
        (self.sizes.keys.div_ceil(16) | 1) * 16
    }

    fn room_for_scores(&self) -> usize {
        self.block_rows() * self.score_stride()
    }

    fn scores<'a>(&self, room: &'a [f32], block: &Block) -> Matrix<'a> {
        Matrix::new(room, block.queries.len(), self.score_stride()).columns(0..block.keys)
    }

    fn scores_mut<'a>(&self, room: &'a mut [f32], block: &Block) -> MatrixMut<'a> {
        MatrixMut::new(room, block.queries.len(), self.score_stride()).first_columns(block.keys)
    }

    fn of_queries<'a>(&self, all: &'a [f32], depth: usize, block: &Block) -> Matrix<'a> {
        let size = [self.sizes.queries, self.sizes.heads, depth];
        head(all, size, block.batch, block.head).rows(block.queries.clone())
    }

    fn keys_and_values<'a>(
        &self,
        key: &'a [f32],
        value: &'a [f32],
        batch: usize,
        shared_head: usize,
    ) -> [Matrix<'a>; 2] {
        let sizes = self.sizes;
        [(key, sizes.depth), (value, sizes.value_depth)].map(|(all, depth)| {
            head(
                all,
                [sizes.keys, sizes.shared_heads, depth],
                batch,
                shared_head,
            )
        })
    }
}

fn head(all: &[f32], [len, heads, depth]: [usize; 3], batch: usize, head: usize) -> Matrix<'_> {
    let sequence = Matrix::new(&all[batch * len * heads * depth..], len, heads * depth);
    sequence.columns(head * depth..(head + 1) * depth)
}

impl Hidden {
    #[inline(always)]
    fn row(&self, block: &Block, query: usize, keys: usize) -> &[bool] {
        let [batch, head, row] = self.strides;
        &self.flags[block.batch * batch + block.head * head + query * row..][..keys]
    }
}
