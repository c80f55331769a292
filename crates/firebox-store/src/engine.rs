//! The shared heart of a handle: its state, and how it follows what happens to the folder.

use std::sync::Arc;

use crate::StoreBuilder;
use crate::error::until_current;
use crate::folder::{Folder, Name};
use crate::format::manifest::Manifest;
use crate::format::{Position, Seed};
use crate::layout::Layout;
use crate::output::Output;
use crate::source::Files;
use crate::state::State;
use crate::survey::Survey;
use crate::sync::{Mutex, RwLock};
use crate::{Damage, Error, Result};

/// What a writable handle keeps between sessions.
#[derive(Default)]
pub(crate) struct Writer {
    /// The open segment's id and output.
    pub output: Option<(u32, Output)>,
    /// How the last session left the store, if it ended well. All of that is known to be synced.
    pub left: Option<(Manifest, Position)>,
}

/// How closely to look for changes.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Look {
    /// At the manifest and the end of the log, where writers make them.
    Log,
    /// At every file.
    Folder,
}

pub(crate) struct Engine {
    pub files: Arc<Files>,
    pub settings: StoreBuilder,
    pub seed: Seed,
    /// Whether the handle keeps the store's lock, which sessions otherwise take.
    pub is_locked: bool,
    /// Changed only by the holder of `following`, or by the session that has set it.
    pub state: RwLock<State>,
    /// True while a session of this handle holds the store's lock, when nothing else can change.
    pub following: Mutex<bool>,
    pub writer: Mutex<Writer>,
    findings: Mutex<Vec<Damage>>,
}

impl Engine {
    pub fn new(files: Arc<Files>, settings: StoreBuilder, survey: &Survey) -> Result<Self> {
        let engine = Self {
            seed: survey.manifest.seed,
            is_locked: false,
            state: RwLock::new(State::new(layout_of(&files, survey, None))),
            following: Mutex::new(false),
            writer: Mutex::default(),
            findings: Mutex::default(),
            files,
            settings,
        };
        engine.report(survey.damage());
        engine.refresh(Look::Log)?;
        Ok(engine)
    }

    pub fn folder(&self) -> &Folder {
        &self.files.folder
    }

    pub fn layout(&self) -> Arc<Layout> {
        self.state.read().layout.clone()
    }

    pub fn check_writable(&self) -> Result<()> {
        if self.settings.read_only {
            let path = self.folder().path.clone();
            return Err(Error::ReadOnly { path });
        }
        Ok(())
    }

    /// Keeps, and tells of, what this handle has not met before.
    pub fn report<'a>(&self, found: impl IntoIterator<Item = &'a Damage>) {
        for damage in found {
            let mut findings = self.findings.lock();
            if !findings.contains(damage) {
                findings.push(damage.clone());
                drop(findings);
                self.settings.on_finding.0(damage);
            }
        }
    }

    pub fn findings(&self) -> Vec<Damage> {
        self.findings.lock().clone()
    }

    pub fn survey(&self) -> Result<Survey> {
        let folder = self.folder();
        let survey = Survey::take(&self.files)?.ok_or_else(|| folder.not_found())?;
        if survey.manifest.seed != self.seed {
            return Err(folder.replaced());
        }
        self.report(survey.damage());
        Ok(survey)
    }

    /// Picks up what other processes have written, and returns whether there was anything.
    pub fn refresh(&self, look: Look) -> Result<bool> {
        let in_session = self.following.lock();
        if *in_session {
            Ok(false)
        } else {
            self.follow(look)
        }
    }

    /// The body of [`Self::refresh`], for the holder of `following`.
    pub fn follow(&self, mut look: Look) -> Result<bool> {
        let has_news = until_current(|| {
            let look = std::mem::replace(&mut look, Look::Folder);
            let sequel = self.state.read().sequel();
            let old = &*sequel.layout;
            if look == Look::Log
                && old.is_stored
                && self.folder().read_manifest()?.as_ref() == Ok(&old.manifest)
                && !old.may_have_healed()?
            {
                return self.read_on(sequel);
            }
            let mut layout = layout_of(&self.files, &self.survey()?, Some(old));
            let is_same = !layout.renew()?
                && (&layout.manifest, layout.is_stored) == (&old.manifest, old.is_stored)
                && !old.may_have_healed()?;
            match is_same {
                true => self.read_on(sequel),
                false => self.start_over(layout, sequel.cursor).map(|()| true),
            }
        })?;
        self.report_gaps();
        Ok(has_news)
    }

    fn read_on(&self, mut sequel: State) -> Result<bool> {
        let (layout, cursor) = (sequel.layout.clone(), sequel.cursor);
        sequel.catch_up()?;
        let has_news = sequel.tail.commits > 0;
        if sequel.cursor != cursor || !Arc::ptr_eq(&sequel.layout, &layout) {
            self.state.write().absorb(sequel);
        }
        Ok(has_news)
    }

    fn start_over(&self, layout: Layout, seen: Position) -> Result<()> {
        let mut state = State::new(layout);
        state.catch_up()?;
        // A commit that failed is cut off on purpose.
        let spent = &state.layout.manifest.spent;
        if state.cursor < seen && spent.iter().all(|spent| spent.id != seen.segment) {
            let path = self.folder().file(Name::Segment(seen.segment));
            let reason = "the store has gone back to an earlier moment, and lost commits";
            self.report([&Damage::new(&path, seen.offset, reason)]);
        }
        *self.state.write() = state;
        Ok(())
    }

    fn report_gaps(&self) {
        self.report(self.layout().gaps.iter().map(|gap| &gap.damage));
    }

    /// Reads the whole log into the tail, for the holder of `following` or of a session.
    pub fn rebuild_index_on_heap(&self) -> Result<()> {
        let mut state = State::unindexed(Layout::clone(&self.layout()));
        state.catch_up()?;
        *self.state.write() = state;
        self.report_gaps();
        Ok(())
    }

    /// Runs `read` until no compaction or index merge has taken its files away meanwhile.
    pub fn reading<T>(&self, mut read: impl FnMut() -> Result<T>) -> Result<T> {
        let mut is_behind = false;
        until_current(|| {
            if std::mem::replace(&mut is_behind, true) {
                self.refresh(Look::Folder)?;
            }
            read()
        })
    }
}

fn layout_of(files: &Arc<Files>, survey: &Survey, previous: Option<&Layout>) -> Layout {
    Layout {
        is_stored: survey.manifest_damage.is_none(),
        ..Layout::new(files, survey.manifest.clone(), previous)
    }
}
