//! The folder of a run: its checkpoints and its logs.

use std::{
    io,
    path::{Path, PathBuf},
};

use firebox_loader::State as Place;
use firebox_ranks::Ranks;
use firebox_train::{Checkpoint, CheckpointError, Checkpoints, Snapshot};
use serde::Deserialize;

use crate::{
    csv_log::{self, CsvLog},
    error::{Error, Result},
    event_log::{EventLog, event_files},
    history::History,
    settings::Settings,
    state::{FORMAT, State},
};

/// The names of a checkpoint's values.
const STATE: &str = "fit";
const PLACE: &str = "loader";

pub(crate) struct Folder {
    pub path: PathBuf,
    pub checkpoints: Checkpoints,
    logs: Option<(CsvLog, EventLog)>,
    /// Only rank 0 touches the folder.
    is_ours: bool,
}

pub(crate) fn with_state<'a>(snapshot: Snapshot<'a>, state: &State, place: &Place) -> Snapshot<'a> {
    snapshot.value(STATE, state).value(PLACE, place)
}

pub(crate) fn state_of(saved: &Checkpoint) -> Result<(State, Place)> {
    #[derive(Deserialize)]
    struct Version {
        format: u32,
    }

    let Version { format } = saved.value(STATE)?;
    if format > FORMAT {
        return Err(Error::Checkpoint(CheckpointError::NewerFormat {
            path: saved.path().to_owned(),
            found: format,
            supported: FORMAT,
        }));
    }
    Ok((saved.value(STATE)?, saved.value(PLACE)?))
}

impl Folder {
    /// Makes it if it is missing, and locks it. No log is touched yet.
    pub fn open(path: &Path, settings: &Settings, ranks: &Ranks) -> Result<Self> {
        let mut checkpoints = Checkpoints::open_on(path, ranks)?.keep_best(settings.ranking().1);
        if let Some(count) = settings.keep_last {
            checkpoints = checkpoints.keep_last(count);
        }
        Ok(Self {
            path: std::path::absolute(path).map_err(Error::log(path))?,
            checkpoints,
            logs: None,
            is_ours: ranks.is_first(),
        })
    }

    /// For a folder without a checkpoint. Our event file is made first, so it stands beside any table of ours.
    pub fn refuse_foreign_table(&self) -> Result<()> {
        if !self.is_ours {
            return Ok(());
        }
        let table = self.path.join(csv_log::FILE);
        let events = event_files(&self.path).map_err(Error::log(&self.path))?;
        if table.exists() && events.is_empty() {
            let reason = "it is another program's; move it away, or use another folder";
            let cause = io::Error::new(io::ErrorKind::AlreadyExists, reason);
            return Err(Error::log(&table)(cause));
        }
        Ok(())
    }

    /// Makes both logs hold `history`, and nothing of the steps that a kill has undone.
    pub fn rewrite_logs(&mut self, history: &History) -> Result<()> {
        if !self.is_ours {
            return Ok(());
        }
        self.logs = None;
        let history = &history.entries();
        let table = self.path.join(csv_log::FILE);
        let events = EventLog::create(&self.path, history).map_err(Error::log(&self.path))?;
        let table = CsvLog::create(&table, history).map_err(Error::log(&table))?;
        self.logs = Some((table, events));
        Ok(())
    }

    /// Adds the last entry of `history` to the logs, which hold the others.
    pub fn log_last(&mut self, history: &History) -> Result<()> {
        let (Some((table, events)), Some(entry)) = (&mut self.logs, &history.last) else {
            return self.rewrite_logs(history);
        };
        events.append(entry).map_err(Error::log(&self.path))?;
        let path = self.path.join(csv_log::FILE);
        let written = if table.has_columns_for(entry) {
            table.append(entry)
        } else {
            CsvLog::create(&path, &history.entries()).map(|wider| *table = wider)
        };
        written.map_err(Error::log(&path))
    }
}

/// Only a run that is failing already leaves a checkpoint in the background, and its first error counts.
impl Drop for Folder {
    fn drop(&mut self) {
        if let Err(error) = self.checkpoints.wait() {
            log::error!("{error}");
        }
    }
}
