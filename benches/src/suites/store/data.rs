//! Numbered records with random keys and contents, which can be checked without being kept.

use std::ops::Range;

use anyhow::{Result, ensure};
use firebox_measure::{Host, Span, Subject};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

pub type Key = [u8; 16];

/// The places in the pool where a record may start.
const STARTS: u64 = 65_521;

/// A bijection that scatters consecutive numbers.
fn scatter(mut value: u64) -> u64 {
    for _ in 0..2 {
        value = (value ^ (value >> 32)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    }
    value ^ (value >> 32)
}

/// Records to write, or room for records to read.
pub struct Batch {
    pub ids: Vec<usize>,
    pub keys: Vec<Key>,
    pub rows: Vec<u8>,
}

pub struct Data {
    pub record_bytes: usize,
    pool: Vec<u8>,
}

impl Data {
    pub fn new(record_bytes: usize) -> Self {
        let mut pool = vec![0; record_bytes + STARTS as usize];
        StdRng::seed_from_u64(1).fill(&mut pool[..]);
        Self { record_bytes, pool }
    }

    fn key(id: usize) -> Key {
        let halves = [scatter(2 * id as u64 + 1), scatter(2 * id as u64 + 2)];
        bytemuck::cast(halves)
    }

    fn record(&self, id: usize) -> &[u8] {
        &self.pool[(id as u64 % STARTS) as usize..][..self.record_bytes]
    }

    /// The records with these numbers.
    pub fn batch(&self, ids: Range<usize>) -> Batch {
        let records = Vec::from_iter(ids.clone().map(|id| self.record(id)));
        Batch {
            keys: ids.clone().map(Self::key).collect(),
            ids: ids.collect(),
            rows: records.concat(),
        }
    }

    /// `ids` in pieces that are quick to write and small enough to hold.
    pub fn pieces(&self, ids: Range<usize>) -> impl Iterator<Item = Range<usize>> + use<> {
        let step = ((64 << 20) / self.record_bytes).clamp(1, 50_000);
        let end = ids.end;
        ids.step_by(step)
            .map(move |start| start..end.min(start + step))
    }

    /// Points `batch` at other records, keeping its buffer.
    pub fn aim(&self, batch: &mut Batch, ids: impl IntoIterator<Item = usize>) {
        batch.ids = ids.into_iter().collect();
        batch.keys = batch.ids.iter().map(|&id| Self::key(id)).collect();
        batch.rows.resize(batch.ids.len() * self.record_bytes, 0);
        // A row that a reader skips must not pass for read.
        for (row, &id) in batch.rows.chunks_mut(self.record_bytes).zip(&batch.ids) {
            row[0] = !self.record(id)[0];
        }
    }

    /// A subject that calls `read` with `count` keys of the first `records`, drawn anew each time.
    /// `read` returns the misses.
    pub fn random_reads<'a>(
        &'a self,
        name: &str,
        [count, records]: [usize; 2],
        mut read: impl FnMut(&mut Span, &mut Batch) -> Result<usize> + 'a,
    ) -> Subject<'a> {
        // Subjects that share files must not warm each other's rows.
        let seed = name
            .bytes()
            .fold(0, |seed, byte| scatter(seed ^ u64::from(byte)));
        let (mut batch, mut rng) = (self.batch(0..count), StdRng::seed_from_u64(seed));
        Subject::staged(name, Host, move |span| {
            self.aim(&mut batch, (0..count).map(|_| rng.random_range(0..records)));
            let misses = read(span, &mut batch)?;
            ensure!(misses == 0, "{misses} records are missing");
            self.check(&batch)
        })
    }

    pub fn check(&self, batch: &Batch) -> Result<()> {
        for (row, &id) in batch.rows.chunks(self.record_bytes).zip(&batch.ids) {
            ensure!(row == self.record(id), "record {id} came back wrong");
        }
        Ok(())
    }
}
