//! As much of Thrift's compact protocol as it takes to walk a footer's schema and a page's header.

use anyhow::{Context, Result, bail, ensure};

pub const I32: u8 = 5;
pub const STRUCT: u8 = 12;

/// The bytes that are still to be read.
pub struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    pub fn take(&mut self, len: u64) -> Result<&'a [u8]> {
        let taken = self.0.split_off(..usize::try_from(len)?);
        taken.context("a part of it ends too soon")
    }

    pub fn varint(&mut self) -> Result<u64> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.take(1)?[0];
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        bail!("a number in it is too long")
    }

    pub fn integer(&mut self) -> Result<i64> {
        let zigzag = self.varint()?;
        Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    /// The length of a list, and the type of its elements.
    pub fn list(&mut self) -> Result<(u64, u8)> {
        let byte = self.take(1)?[0];
        let len = match byte >> 4 {
            15 => self.varint()?,
            short => short.into(),
        };
        Ok((len, byte & 15))
    }

    /// Goes to the value of the struct's field `wanted`, or else past the struct's end.
    pub fn find(&mut self, wanted: i64) -> Result<bool> {
        self.skip_fields(Some(wanted), 0)
    }

    /// Goes past the end of the struct.
    pub fn finish(&mut self) -> Result<()> {
        self.skip_fields(None, 0).map(drop)
    }

    fn skip_fields(&mut self, until: Option<i64>, depth: usize) -> Result<bool> {
        let mut id = 0_i64;
        loop {
            let byte = self.take(1)?[0];
            id = match byte >> 4 {
                0 if byte == 0 => return Ok(false),
                0 => self.integer()?,
                step => id.saturating_add(step.into()),
            };
            if until == Some(id) {
                return Ok(true);
            }
            // A boolean field has its value in its type.
            if !matches!(byte & 15, 1 | 2) {
                self.skip(byte & 15, depth + 1)?;
            }
        }
    }

    fn skip(&mut self, kind: u8, depth: usize) -> Result<()> {
        const MOST_DEPTH: usize = 64;
        ensure!(depth <= MOST_DEPTH, "its metadata is nested too deeply");
        match kind {
            1..=3 => self.take(1).map(drop),
            4..=6 => self.varint().map(drop),
            7 => self.take(8).map(drop),
            8 => self.varint().and_then(|len| self.take(len)).map(drop),
            9 | 10 => {
                let (len, kind) = self.list()?;
                (0..len).try_for_each(|_| self.skip(kind, depth + 1))
            }
            STRUCT => self.skip_fields(None, depth).map(drop),
            _ => bail!("its metadata has a value of the unknown type {kind}"),
        }
    }
}

pub fn push_integer(bytes: &mut Vec<u8>, value: i32) {
    let mut zigzag = ((value << 1) ^ (value >> 31)) as u32;
    while zigzag >= 0x80 {
        bytes.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    bytes.push(zigzag as u8);
}
