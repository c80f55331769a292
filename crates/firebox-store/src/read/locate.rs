//! From keys to the places of their frames.

use std::sync::Arc;

use crate::bytes::Bytes;
use crate::engine::{Engine, Look};
use crate::error::split_damage;
use crate::format::frame::{self, Frame};
use crate::format::{Digest, Location};
use crate::layout::Layout;
use crate::pending::Pending;
use crate::{Damage, Error, Record, Result, sys};

/// What [`Store::get_many`](crate::Store::get_many) found under one key.
#[derive(Clone, Debug)]
pub enum Lookup {
    /// A sound record.
    Found(Record),
    /// No record.
    Missing,
    /// A record that failed its check. A put replaces it.
    Damaged(Damage),
}

#[derive(Clone)]
pub(crate) enum Place {
    Missing,
    Stored(Location),
    Queued(Bytes),
}

pub(crate) struct Located {
    pub layout: Arc<Layout>,
    pub places: Vec<Place>,
}

impl Located {
    /// Finds each key. If one is missing, it looks once for other processes' commits.
    pub fn find<K: AsRef<[u8]>>(
        engine: &Engine,
        pending: Option<&Pending>,
        keys: &[K],
    ) -> Result<Self> {
        // A shuffled batch's keys lie far apart, and hashing would wait for each in turn.
        for key in keys {
            sys::prefetch(key.as_ref().get(..1).unwrap_or_default());
        }
        let digests = Vec::from_iter(keys.iter().map(|key| engine.seed.digest(key.as_ref())));
        let find = || engine.with_index(|| Self::find_digests(engine, pending, &digests));
        let cursor = engine.state.read().cursor;
        let located = find()?;
        if located
            .places
            .iter()
            .any(|place| matches!(place, Place::Missing))
        {
            // Another thread's refresh may have been the one that brought the news.
            if engine.refresh(Look::Log)? || engine.state.read().cursor != cursor {
                return find();
            }
        }
        Ok(located)
    }

    fn find_digests(
        engine: &Engine,
        pending: Option<&Pending>,
        digests: &[Digest],
    ) -> Result<Self> {
        // The queue comes first: a batch leaves it only after it has entered the state.
        let queued = pending
            .map(|pending| pending.find(digests))
            .unwrap_or_default();
        let (layout, mut found) = {
            let state = engine.state.read();
            (state.layout.clone(), state.find_in_tail(digests))
        };
        layout.fill(digests, &mut found)?;
        let place = |location: Option<Location>| match location {
            Some(location) if !location.is_tombstone() => Place::Stored(location),
            _ => Place::Missing,
        };
        let mut places = Vec::from_iter(found.into_iter().map(place));
        for (position, frame) in queued {
            places[position] = frame.map_or(Place::Missing, Place::Queued);
        }
        Ok(Self { layout, places })
    }

    pub fn lookups<K: AsRef<[u8]>>(&self, keys: &[K]) -> Result<Vec<Lookup>> {
        let lookup = |(place, key): (&Place, &K)| {
            Ok(match place {
                Place::Missing => Lookup::Missing,
                Place::Queued(frame) => Lookup::Found(Record::new(frame.clone())),
                Place::Stored(location) => {
                    let record = read_record(&self.layout, *location, key.as_ref());
                    split_damage(record)?.map_or_else(Lookup::Damaged, Lookup::Found)
                }
            })
        };
        self.places.iter().zip(keys).map(lookup).collect()
    }
}

/// Reads and verifies the record of `key`.
pub(crate) fn read_record(layout: &Layout, location: Location, key: &[u8]) -> Result<Record> {
    let read = || {
        let source = layout.source(location)?;
        let bytes = source.read_frame(location.offset())?;
        let reason = match Frame::new(&bytes).verify(layout.manifest.seed) {
            Ok(found) if found == key => return Ok(Record::new(bytes)),
            Ok(_) => frame::WRONG_KEY,
            Err(reason) => reason,
        };
        Err(source.damage(location.offset(), reason).into())
    };
    split_damage(read())?.map_err(|damage| Error::Damaged(damage.with_key(key)))
}
