//! What a record says about where it came from, and when that is good enough for a hit.

use firebox_store::{DType, Field, Lookup, Record};
use xxhash_rust::xxh3::xxh3_64;

/// The field that holds [`Stamp::version`].
pub const VERSION_FIELD: &str = "@version";
/// The field that holds [`Stamp::digest`].
pub const DIGEST_FIELD: &str = "@digest";
/// The field that holds [`Stamp::settings`].
pub const SETTINGS_FIELD: &str = "@settings";
const FIELDS: [&str; 3] = [VERSION_FIELD, DIGEST_FIELD, SETTINGS_FIELD];

/// Whether a field of this name belongs to a record's [`Stamp`], and not to the module's output.
pub fn is_stamp_field(name: &str) -> bool {
    FIELDS.contains(&name)
}

/// The version that stands for `content`: a caption, a file's bytes, an ETag.
pub fn content_version(content: &[u8]) -> u64 {
    xxh3_64(content)
}

/// Why a cache cannot answer for a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Miss {
    /// There is no record.
    Absent,
    /// The record's stamp is not the one that was asked for.
    Stale,
    /// The record failed its checksum.
    Damaged,
    /// The record is sound, and holds a NaN or +∞.
    NonFinite,
}

/// What a record was made from or, for a key that is looked up, what it must have been made from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stamp {
    /// The version that the user gave to the input.
    pub version: Option<u64>,
    /// The input's digest, from [`Digests`](crate::Digests).
    pub digest: Option<u64>,
    /// The digest of the module's settings, in a language that can see them.
    pub settings: Option<u64>,
}

impl Stamp {
    /// The stamp that `record` was stored with.
    pub fn of(record: &Record) -> Self {
        let mut parts = [None; 3];
        for field in record.fields() {
            if let Some(part) = FIELDS.iter().position(|name| *name == field.name()) {
                parts[part] = field.data().try_into().ok().map(u64::from_le_bytes);
            }
        }
        let [version, digest, settings] = parts;
        Self {
            version,
            digest,
            settings,
        }
    }

    /// Whether a record with the stamp `stored` may answer for a key with this one.
    ///
    /// Every part that this stamp has must be equal. Only settings may be absent from the record:
    /// whoever trusts keys keeps the records of a release that knew no settings.
    #[inline]
    pub fn accepts(self, stored: Self) -> bool {
        let has = |wanted: Option<u64>, found| wanted.is_none() || wanted == found;
        has(self.version, stored.version)
            && has(self.digest, stored.digest)
            && (stored.settings.is_none() || has(self.settings, stored.settings))
    }

    /// The record that was found, if this stamp accepts it.
    pub fn judge(self, lookup: &Lookup) -> Result<&Record, Miss> {
        match lookup {
            Lookup::Found(record) if self == Self::default() => Ok(record),
            Lookup::Found(record) if self.accepts(Self::of(record)) => Ok(record),
            Lookup::Found(_) => Err(Miss::Stale),
            Lookup::Missing => Err(Miss::Absent),
            Lookup::Damaged(_) => Err(Miss::Damaged),
        }
    }

    /// The bytes of its parts, for [`stamp_fields`] to borrow.
    pub fn to_bytes(self) -> [Option<[u8; 8]>; 3] {
        [self.version, self.digest, self.settings].map(|part| part.map(u64::to_le_bytes))
    }
}

/// The fields that follow the output's in a record with the stamp of these [bytes](Stamp::to_bytes).
pub fn stamp_fields(bytes: &[Option<[u8; 8]>; 3]) -> impl Iterator<Item = Field<'_>> {
    let parts = FIELDS.into_iter().zip(bytes);
    parts.filter_map(|(name, part)| Some(Field::new(name, DType::U64, &[], part.as_ref()?)))
}
