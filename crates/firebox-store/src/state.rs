//! What a handle knows of its store: the files of one manifest, and the commits after its runs.

use std::sync::Arc;

use crate::error::split_damage;
use crate::folder::{Folder, Found, Name};
use crate::format::manifest::{Manifest, SegmentInfo};
use crate::format::{Digest, DigestMap, Entry, Location, Position, segment};
use crate::index::{Merge, Run};
use crate::scan::Scan;
use crate::source::{Opener, Source};
use crate::{Damage, Result};

/// Where a handle's files are, and how it reads them.
pub(crate) struct Files {
    pub folder: Folder,
    pub opener: Arc<Opener>,
    pub segment_bytes: u64,
}

/// The files of one manifest.
#[derive(Clone)]
pub(crate) struct Layout {
    pub manifest: Manifest,
    /// What was wrong with the manifest's file, if it had to be pieced together.
    pub damage: Option<Damage>,
    /// In the manifest's order.
    pub segments: Vec<Arc<Source>>,
    /// Oldest first. Not the manifest's while the index is being rebuilt.
    pub runs: Vec<Run>,
}

impl Layout {
    /// Keeps what `previous` has open, for the files that are still listed.
    pub fn new(files: &Files, found: Found, previous: Option<&Self>) -> Self {
        let Found { manifest, damage } = found;
        let open = |name, reserve| files.opener.source(files.folder.file(name), reserve);
        let segments = manifest.segments.iter().map(|info| {
            let known = previous.and_then(|old| Some(old.segments[old.position(info.id)?].clone()));
            let reserve = info.sealed_at.map_or(files.segment_bytes, |_| 0);
            known.unwrap_or_else(|| open(Name::Segment(info.id), reserve))
        });
        let runs = manifest.runs.iter().map(|&info| {
            let known = previous.and_then(|old| old.runs.iter().find(|run| run.info == info));
            known.cloned().unwrap_or_else(|| Run {
                info,
                source: open(Name::Run(info.id), 0),
            })
        });
        Self {
            segments: segments.collect(),
            runs: runs.collect(),
            manifest,
            damage,
        }
    }

    #[inline]
    pub fn position(&self, segment: u32) -> Option<usize> {
        let segments = &self.manifest.segments;
        // Ids are nearly always consecutive.
        let guess = segment.wrapping_sub(segments.first()?.id) as usize;
        if segments.get(guess).is_some_and(|info| info.id == segment) {
            return Some(guess);
        }
        segments.binary_search_by_key(&segment, |info| info.id).ok()
    }

    /// The segment that holds an indexed frame.
    #[inline]
    pub fn source(&self, location: Location) -> Result<&Source> {
        match self.position(location.segment()) {
            Some(position) => Ok(&self.segments[position]),
            None => {
                let name = format!("segment {}", location.segment());
                let reason = "the manifest does not list the segment";
                Err(Damage::new(name.as_ref(), location.offset(), reason).into())
            }
        }
    }

    /// Looks in the runs for each digest whose place in `found` is still empty.
    pub fn fill(&self, digests: &[Digest], found: &mut [Option<Location>]) -> Result<()> {
        let mut newest_first = self.runs.iter().rev();
        newest_first.try_for_each(|run| run.fill(digests, found))
    }

    /// Takes note that the segment at `position` has `len` bytes.
    pub fn grow(self: &mut Arc<Self>, position: usize, len: u64) -> Result<()> {
        let grown = self.segments[position].grown(len)?;
        if !Arc::ptr_eq(&grown, &self.segments[position]) {
            Arc::make_mut(self).segments[position] = grown;
        }
        Ok(())
    }

    /// Measures the segment at `position` again, and returns its size unless it is missing.
    fn remeasure(self: &mut Arc<Self>, position: usize) -> Result<Option<u64>> {
        let measured = self.segments[position].measure();
        let grown = measured.and_then(|len| self.grow(position, len).map(|()| len));
        Ok(split_damage(grown)?.ok())
    }
}

/// Commits that were read from the log and are not yet part of a state.
pub(crate) struct News {
    layout: Arc<Layout>,
    entries: Vec<Entry>,
    commits: usize,
    cursor: Position,
    /// Whether a segment's file was missing, as it is when the manifest is out of date.
    pub saw_missing: bool,
}

impl News {
    pub fn is_empty(&self) -> bool {
        self.commits == 0
    }
}

#[derive(Clone)]
pub(crate) struct State {
    pub layout: Arc<Layout>,
    /// The entries of the commits that no run covers.
    pub tail: DigestMap<Location>,
    pub tail_commits: usize,
    /// The end of the last commit that was read.
    pub cursor: Position,
}

impl State {
    /// The state as of the end of the runs.
    pub fn new(layout: Layout) -> Self {
        Self {
            cursor: layout.manifest.indexed,
            layout: Arc::new(layout),
            tail: DigestMap::default(),
            tail_commits: 0,
        }
    }

    /// The state as of the start of the log, which trusts no run.
    pub fn unindexed(mut layout: Layout) -> Self {
        layout.runs.clear();
        Self {
            cursor: Position::default(),
            ..Self::new(layout)
        }
    }

    /// Reads the commits after `cursor`, stopping early once they hold `enough` entries.
    pub fn read_news(mut layout: Arc<Layout>, cursor: Position, enough: usize) -> Result<News> {
        let (mut entries, mut commits, mut saw_missing) = (Vec::new(), 0, false);
        let mut end = cursor;
        let segments = &layout.manifest.segments;
        let first = segments.partition_point(|info| info.id < cursor.segment);
        for position in first..segments.len() {
            if entries.len() >= enough {
                break;
            }
            let info = layout.manifest.segments[position];
            if info.id > end.segment {
                (end.segment, end.offset) = (info.id, segment::HEADER_LEN);
            }
            let len = layout.remeasure(position)?;
            saw_missing |= len.is_none();
            let scan = Scan {
                source: &layout.segments[position],
                seed: layout.manifest.seed,
                segment: info.id,
                durable: layout.manifest.durable_end(info),
                limit: info.sealed_at.or(len).unwrap_or(0),
            };
            while entries.len() < enough
                && let Some(span) = scan.span(end.offset)?
            {
                entries.extend(span.entries);
                commits += 1;
                end.offset = span.end;
            }
        }
        Ok(News {
            layout,
            entries,
            commits,
            cursor: end,
            saw_missing,
        })
    }

    pub fn absorb(&mut self, news: News) {
        self.layout = news.layout;
        self.extend(news.entries.into_iter(), news.commits, news.cursor);
    }

    pub fn extend(&mut self, entries: impl Iterator<Item = Entry>, commits: usize, end: Position) {
        self.tail
            .extend(entries.map(|entry| (entry.digest, entry.location)));
        self.tail_commits += commits;
        self.cursor = end;
    }

    /// Reads the rest of the log, and returns whether a segment's file was missing.
    pub fn catch_up(&mut self) -> Result<bool> {
        let news = Self::read_news(self.layout.clone(), self.cursor, usize::MAX)?;
        let saw_missing = news.saw_missing;
        self.absorb(news);
        Ok(saw_missing)
    }

    pub fn tail_entries(&self) -> Vec<Entry> {
        let entry = |(&digest, &location)| Entry { digest, location };
        self.tail.iter().map(entry).collect()
    }

    pub fn find_in_tail(&self, digests: &[Digest]) -> Vec<Option<Location>> {
        let find = |digest| self.tail.get(digest).copied();
        digests.iter().map(find).collect()
    }

    /// The newest entry of each digest, tombstones included.
    pub fn find(&self, digests: &[Digest]) -> Result<Vec<Option<Location>>> {
        let mut found = self.find_in_tail(digests);
        self.layout.fill(digests, &mut found)?;
        Ok(found)
    }

    /// The number of records. Counting them checks every block of the index.
    pub fn count(&self) -> Result<u64> {
        let mut count = 0;
        Merge::new(&self.layout.runs, self.tail_entries())?.for_each(|entry| {
            count += u64::from(!entry.location.is_tombstone());
            Ok(())
        })?;
        Ok(count)
    }

    /// Where the last commit that this state knows in a segment ends.
    pub fn end_of(&self, info: SegmentInfo) -> Result<u64> {
        if let Some(end) = info.sealed_at {
            return Ok(end);
        }
        if info.id == self.cursor.segment {
            return Ok(self.cursor.offset);
        }
        // Only a manifest that was pieced together leaves an earlier segment open.
        let mut end = segment::HEADER_LEN;
        if let Some(position) = self.layout.position(info.id) {
            let source = &self.layout.segments[position];
            let scan = Scan {
                source,
                seed: self.layout.manifest.seed,
                segment: info.id,
                durable: 0,
                limit: split_damage(source.len())?.unwrap_or(0),
            };
            while let Some(span) = scan.span(end)? {
                end = span.end;
            }
        }
        Ok(end)
    }

    /// A scan of the commits that this state knows in the segment at `position`.
    pub fn scan(&self, position: usize, end: u64) -> Scan<'_> {
        Scan {
            source: &self.layout.segments[position],
            seed: self.layout.manifest.seed,
            segment: self.layout.manifest.segments[position].id,
            durable: end,
            limit: end,
        }
    }
}
