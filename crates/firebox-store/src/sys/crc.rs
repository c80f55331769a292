//! CRC-32C, alone or in one pass with a copy.

use crc_fast::{CrcAlgorithm, Digest};

#[cfg(target_arch = "x86_64")]
use super::crc_x86::Kernel;
use super::prefetch;

/// Small enough that the copy finds in the first-level cache what the checksum has just read.
const CHUNK: usize = 4096;

pub(crate) fn checksum(bytes: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(bytes)
}

/// A running [`checksum`].
#[cfg_attr(
    target_arch = "x86_64",
    expect(
        clippy::large_enum_variant,
        reason = "it lives on the stack for one record"
    )
)]
pub(crate) enum Crc {
    #[cfg(target_arch = "x86_64")]
    OnePass(Kernel, u32),
    Portable(Digest),
}

impl Crc {
    #[inline]
    pub fn new() -> Self {
        #[cfg(target_arch = "x86_64")]
        if let Some(kernel) = Kernel::widest() {
            return Self::OnePass(kernel, !0);
        }
        Self::portable()
    }

    fn portable() -> Self {
        Self::Portable(Digest::new(CrcAlgorithm::Crc32Iscsi))
    }

    #[inline]
    pub fn update(&mut self, bytes: &[u8]) {
        match self {
            _ if bytes.is_empty() => {}
            #[cfg(target_arch = "x86_64")]
            Self::OnePass(kernel, state) => *state = kernel.update(*state, bytes),
            Self::Portable(digest) => digest.update(bytes),
        }
    }

    /// Adds `source` while copying it to `target`, and prefetches as much of `ahead`.
    #[inline]
    pub fn copy(&mut self, source: &[u8], target: &mut [u8], ahead: &[u8]) {
        match self {
            _ if source.is_empty() => {}
            #[cfg(target_arch = "x86_64")]
            Self::OnePass(kernel, state) => *state = kernel.copy(*state, source, target, ahead),
            Self::Portable(digest) => {
                let mut ahead = ahead.chunks(CHUNK);
                for (source, target) in source.chunks(CHUNK).zip(target.chunks_mut(CHUNK)) {
                    prefetch(ahead.next().unwrap_or_default());
                    digest.update(source);
                    target.copy_from_slice(source);
                }
            }
        }
    }

    #[inline]
    pub fn finish(&self) -> u32 {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::OnePass(_, state) => !*state,
            Self::Portable(digest) => digest.finalize() as u32,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kernels() -> impl Iterator<Item = Crc> {
        let kernels = std::iter::once(Crc::portable());
        #[cfg(target_arch = "x86_64")]
        let kernels = kernels.chain(Kernel::available().map(|kernel| Crc::OnePass(kernel, !0)));
        kernels
    }

    #[test]
    fn the_checksum_is_crc32c() {
        assert_eq!(checksum(b"123456789"), 0xe306_9283);
    }

    #[test]
    fn every_kernel_copies_and_checksums_every_length_exactly() {
        let bytes: Vec<u8> = (0..20_000u32).map(|i| (i * i / 7) as u8).collect();
        for len in (0..1100).chain([4095, 4096, 4097, 19_000]) {
            for mut crc in kernels() {
                let (before, source) = bytes[..len % 67 + len].split_at(len % 67);
                let mut target = vec![0; len + 2];
                crc.update(before);
                crc.copy(source, &mut target[1..=len], &bytes[..len / 2]);
                crc.update(source);
                assert_eq!(crc.finish(), checksum(&[before, source, source].concat()));
                assert_eq!(target, [&[0], source, &[0]].concat());
            }
        }
    }
}
