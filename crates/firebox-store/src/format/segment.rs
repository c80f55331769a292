//! The header of a data file. It lets the manifest be rebuilt from the data files alone.

use std::path::Path;

use super::{Seed, seal, unseal};
use crate::Result;

const MAGIC: &[u8; 8] = b"FBOXSEGM";
pub(crate) const HEADER_LEN: u64 = 64;

pub(crate) fn encode(seed: Seed, id: u32) -> Vec<u8> {
    let mut body = [0; 48];
    body[..4].copy_from_slice(&id.to_le_bytes());
    body[4..12].copy_from_slice(&seed.0.to_le_bytes());
    seal(MAGIC, &body)
}

/// The seed in the header of segment `id`, or `None` if the header is damaged.
pub(crate) fn decode(header: &[u8], id: u32, path: &Path) -> Result<Option<Seed>> {
    Ok(unseal(header, MAGIC, path)?.and_then(|mut body| {
        body.u32().filter(|&found| found == id)?;
        body.u64().map(Seed)
    }))
}
