//! How long a list column's rows are, from its repetition levels and without decoding a value.

use anyhow::Result;
use parquet::basic::Encoding;
use parquet::column::page::Page;

use super::thrift::Input;

/// Counts the values in each batch of a column chunk.
struct Tally {
    batch_rows: u64,
    rows: u64,
    values: u64,
    most: u64,
}

impl Tally {
    /// A value of level 0 starts a row, and any other goes on with it.
    fn add(&mut self, starts_row: bool, count: u64) {
        if starts_row {
            for _ in 0..count {
                if self.rows == self.batch_rows {
                    (self.rows, self.values) = (0, 0);
                }
                (self.rows, self.values) = (self.rows + 1, self.values + 1);
                self.most = self.most.max(self.values);
            }
        } else {
            self.values += count;
            self.most = self.most.max(self.values);
        }
    }

    /// Reads `left` levels of `width` bits, in runs that are repeated or packed.
    fn read(&mut self, mut levels: Input, mut left: u64, width: u64) -> Result<()> {
        while left > 0 {
            let header = levels.varint()?;
            if header & 1 == 0 {
                let count = left.min(header >> 1);
                let level = levels.take(width.div_ceil(8))?;
                self.add(level.iter().all(|&byte| byte == 0), count);
                left -= count;
            } else {
                // The last run of a page may lack its padding.
                let count = left.min((header >> 1).saturating_mul(8));
                let packed = levels.take((count * width).div_ceil(8))?;
                let is_clear = |bit: u64| packed[bit as usize / 8] >> (bit % 8) & 1 == 0;
                (0..count).for_each(|at| self.add((at * width..(at + 1) * width).all(is_clear), 1));
                left -= count;
            }
        }
        Ok(())
    }
}

/// The most values in a batch of so many rows, for a column whose lists are nested `depth` deep.
pub fn most_values(
    pages: impl Iterator<Item = parquet::errors::Result<Page>>,
    depth: i16,
    batch_rows: u64,
) -> Result<u64> {
    let width = u64::from(i16::BITS - depth.leading_zeros());
    let mut tally = Tally {
        batch_rows,
        rows: 0,
        values: 0,
        most: 0,
    };
    for page in pages {
        let page = page?;
        let (mut levels, count) = (Input(page.buffer()), page.num_values().into());
        match page {
            Page::DataPage {
                rep_level_encoding: Encoding::RLE,
                ..
            } => {
                let _their_length = levels.take(4)?;
                tally.read(levels, count, width)?;
            }
            // In the obsolete encoding, a page counts as one row.
            Page::DataPage { .. } => tally.most = tally.most.max(count),
            Page::DataPageV2 { .. } => tally.read(levels, count, width)?,
            Page::DictionaryPage { .. } => {}
        }
    }
    Ok(tally.most)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeated_and_packed_runs_are_counted_by_batch() {
        // Two-bit levels: 0 three times, 2 nine times, then 0 1 0 2 2 packed. So the rows hold
        // 1, 1, 10, 2 and 3 values.
        let levels = [3 << 1, 0, 9 << 1, 2, 1 << 1 | 1, 0b1000_0100, 0b10];
        for (batch_rows, most) in [(1, 10), (2, 12), (4, 14), (5, 17)] {
            let page = Page::DataPage {
                buf: [&[7, 0, 0, 0], &levels[..]].concat().into(),
                num_values: 17,
                encoding: Encoding::PLAIN,
                def_level_encoding: Encoding::RLE,
                rep_level_encoding: Encoding::RLE,
                statistics: None,
            };
            let found = most_values([Ok(page)].into_iter(), 2, batch_rows);
            assert_eq!(found.unwrap(), most);
        }
    }
}
