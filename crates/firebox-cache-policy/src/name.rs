//! What names a cache: the tag, the weights and the storage type, all in its folder's name.

use std::fmt;
use std::path::Path;

use xxhash_rust::xxh3::Xxh3;

/// Covers the folder's name, the fingerprint and the names of a record's fields.
pub const FORMAT: u32 = 1;

/// Leaves room for the rest of the name within the usual limit of 255 bytes.
const MAX_ESCAPED_TAG: usize = 200;

/// How floating-point outputs are kept. Integers and booleans are always kept exactly.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Storage {
    /// Bit for bit, in the type that the module gives.
    #[default]
    Exact,
    /// Rounded to IEEE half precision. A finite value beyond its range is an error.
    F16,
    /// Rounded to bfloat16, which has the range of `f32` and fewer digits than `F16`.
    BF16,
}

impl Storage {
    /// The storage that a folder's name calls `name`: `exact`, `f16` or `bf16`.
    pub fn named(name: &str) -> Option<Self> {
        let all = [Self::Exact, Self::F16, Self::BF16];
        all.into_iter().find(|known| known.name() == name)
    }

    fn name(self) -> &'static str {
        match self {
            Self::Exact => "exact",
            Self::F16 => "f16",
            Self::BF16 => "bf16",
        }
    }
}

/// Why a text cannot be a tag.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum InvalidTag {
    /// It has nothing but white space.
    #[error("it is empty; name what the weights do not show, such as the preprocessing")]
    Empty,
    /// It takes this many bytes once it is escaped.
    #[error("it takes {0} bytes of a file name; the limit is {MAX_ESCAPED_TAG}")]
    TooLong(usize),
}

/// A user's name for a cache, percent-encoded so that any text makes a file name on any system.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tag(String);

impl Tag {
    /// Escapes `text`.
    pub fn new(text: &str) -> Result<Self, InvalidTag> {
        if text.trim().is_empty() {
            return Err(InvalidTag::Empty);
        }
        let escape = |byte: u8| match byte {
            _ if is_plain(byte) => char::from(byte).to_string(),
            _ => format!("%{byte:02X}"),
        };
        let escaped: String = text.bytes().map(escape).collect();
        match escaped.len() {
            0..=MAX_ESCAPED_TAG => Ok(Self(escaped)),
            length => Err(InvalidTag::TooLong(length)),
        }
    }

    fn from_escaped(text: &str) -> Option<Self> {
        let is_escaped = !text.is_empty() && text.bytes().all(|c| is_plain(c) || c == b'%');
        is_escaped.then(|| Self(text.to_owned()))
    }
}

fn is_plain(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_')
}

/// Shows the escaped form.
impl fmt::Display for Tag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// The name of a cache's folder: `<tag>.v<format>.<fingerprint>.<storage>`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CacheName {
    /// What the user calls it.
    pub tag: Tag,
    /// The hash of the module's weights.
    pub fingerprint: u128,
    /// How floats are kept.
    pub storage: Storage,
}

impl fmt::Display for CacheName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (tag, fingerprint, storage) = (&self.tag, self.fingerprint, self.storage.name());
        write!(f, "{tag}.v{FORMAT}.{fingerprint:032x}.{storage}")
    }
}

/// What the name of a folder says of the cache in it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ParsedName {
    /// This release reads it.
    Known(CacheName),
    /// A later release wrote it. Every format starts its names with these two parts.
    Newer {
        /// Its tag.
        tag: Tag,
        /// Its format.
        format: u32,
    },
}

impl ParsedName {
    /// `None` if the last part of `path` is not the name of a cache.
    pub fn of(path: &Path) -> Option<Self> {
        let (tag, rest) = path.file_name()?.to_str()?.split_once('.')?;
        let (format, rest) = rest.strip_prefix('v')?.split_once('.')?;
        let (tag, format) = (Tag::from_escaped(tag)?, format.parse().ok()?);
        if format > FORMAT {
            return Some(Self::Newer { tag, format });
        }
        let (digits, storage) = rest.split_once('.')?;
        let fingerprint = u128::from_str_radix(digits, 16).ok();
        Some(Self::Known(CacheName {
            tag,
            fingerprint: fingerprint.filter(|_| digits.len() == 32)?,
            storage: Storage::named(storage)?,
        }))
    }

    /// The cache's tag.
    pub fn tag(&self) -> &Tag {
        match self {
            Self::Known(CacheName { tag, .. }) | Self::Newer { tag, .. } => tag,
        }
    }
}

/// Hashes a module's weights into the name of its cache.
#[derive(Clone)]
pub struct Fingerprint {
    tag: Tag,
    hash: Box<Xxh3>,
}

impl Fingerprint {
    /// Starts with the tag: a file system that ignores case would give "a" and "A" one folder.
    pub fn new(tag: Tag) -> Self {
        let (escaped, hash) = (tag.0.clone(), Box::default());
        let mut fingerprint = Self { tag, hash };
        fingerprint.add_part(escaped.as_bytes());
        fingerprint
    }

    /// Adds a tensor under its dotted path. `dtype` is the framework's own name for its type.
    pub fn add_weight(&mut self, path: &str, dtype: &str, shape: &[usize], values: &[u8]) {
        let shape = Vec::from_iter(shape.iter().flat_map(|&dim| (dim as u64).to_le_bytes()));
        for part in [path.as_bytes(), dtype.as_bytes(), &shape, values] {
            self.add_part(part);
        }
    }

    /// Adds a digest of settings, for a module that is used under several in one run.
    pub fn add_settings(&mut self, digest: u64) {
        self.add_part(&digest.to_le_bytes());
    }

    /// The length goes first, so that no two sequences of parts hash the same bytes.
    fn add_part(&mut self, part: &[u8]) {
        self.hash.update(&(part.len() as u64).to_le_bytes());
        self.hash.update(part);
    }

    /// The name of the cache for what was added so far.
    pub fn name(&self, storage: Storage) -> CacheName {
        CacheName {
            tag: self.tag.clone(),
            fingerprint: self.hash.digest128(),
            storage,
        }
    }
}
