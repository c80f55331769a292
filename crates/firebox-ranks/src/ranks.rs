use std::{
    collections::BTreeMap,
    fmt,
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    sync::Arc,
};

use parking_lot::Mutex;
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    collectives::{Collectives, Floats},
    error::Error,
    launcher::Place,
    meeting::{INLINE, Intent, Meeting},
};

/// A transport gets no more bytes at once, so no call of it takes long, or overflows a count.
const PIECE: usize = 4 << 20;
const SHOWN_DIFFERENCES: usize = 4;

/// The processes of one job. A clone is another handle to them.
///
/// The methods that can fail are collectives: every rank must make the same calls in the same order.
/// They return [`Error::Failed`], [`Error::Left`] or [`Error::OutOfStep`] on all ranks that wait in
/// one, which can then go on together.
#[derive(Clone)]
pub struct Ranks {
    place: Place,
    /// None for a process that is alone.
    shared: Option<Arc<Mutex<Shared>>>,
}

struct Shared {
    link: Box<dyn Collectives>,
    /// The last collective ended in an error, of which all ranks know.
    has_failed: bool,
}

impl Ranks {
    /// The only process. Its collectives give back what they get.
    pub fn alone() -> Self {
        Self {
            place: Place::ALONE,
            shared: None,
        }
    }

    /// The ranks that a transport connects.
    pub fn new(link: impl Collectives + 'static) -> Self {
        let place = link.place();
        let shared = Shared {
            link: Box::new(link),
            has_failed: false,
        };
        Self {
            place,
            shared: (place.size > 1).then(|| Arc::new(Mutex::new(shared))),
        }
    }

    /// This process's number among all, from 0.
    pub fn rank(&self) -> usize {
        self.place.rank
    }

    /// The number of processes.
    pub fn size(&self) -> usize {
        self.place.size
    }

    /// This process's number on its own machine, from 0. Use it to pick a device.
    pub fn local_rank(&self) -> usize {
        self.place.local_rank.unwrap_or(0)
    }

    /// Whether this is rank 0, which prints and saves for all.
    pub fn is_first(&self) -> bool {
        self.place.rank == 0
    }

    /// Waits until all ranks have come here.
    pub fn barrier(&self) -> Result<(), Error> {
        let meet = |shared: &Mutex<Shared>| shared.lock().meet(Intent::Barrier, 0, &[]).map(drop);
        self.shared.as_deref().map_or(Ok(()), meet)
    }

    /// Each rank's value, in the order of the ranks.
    pub fn gather<T: Serialize + DeserializeOwned>(&self, value: &T) -> Result<Vec<T>, Error> {
        let all = self.gather_bytes(&self.encode(value)?)?;
        all.iter().map(|bytes| decode(bytes)).collect()
    }

    /// Each rank's bytes, of any length.
    pub fn gather_bytes(&self, own: &[u8]) -> Result<Vec<Vec<u8>>, Error> {
        let Some(mut shared) = self.shared.as_deref().map(Mutex::lock) else {
            return Ok(vec![own.to_vec()]);
        };
        let meeting = shared.meet(Intent::Gather, own.len(), own)?;
        let bytes_of = |root| shared.message(&meeting, root, own);
        Ok((0..self.size()).map(bytes_of).collect())
    }

    /// The value of rank 0.
    pub fn broadcast<T: Serialize + DeserializeOwned>(&self, value: &T) -> Result<T, Error> {
        decode(&self.broadcast_bytes(&self.encode(value)?)?)
    }

    /// The bytes of rank 0. What the others give is not looked at.
    pub fn broadcast_bytes(&self, own: &[u8]) -> Result<Vec<u8>, Error> {
        let Some(mut shared) = self.shared.as_deref().map(Mutex::lock) else {
            return Ok(own.to_vec());
        };
        let meeting = shared.meet(Intent::Broadcast, own.len(), own)?;
        Ok(shared.message(&meeting, 0, own))
    }

    /// Replaces `sums` by the sums of all ranks' `own` numbers, which are `f32` or `f64`. Every rank gets
    /// the same, bit for bit.
    pub fn sum<T: Copy + Default>(&self, own: &[T], sums: &mut Vec<T>) -> Result<(), Error>
    where
        for<'a> (&'a [T], &'a mut [T]): Into<Floats<'a>>,
    {
        sums.resize(own.len(), T::default());
        let Some(mut shared) = self.shared.as_deref().map(Mutex::lock) else {
            sums.copy_from_slice(own);
            return Ok(());
        };
        let intent = match size_of::<T>() {
            4 => Intent::SumF32,
            _ => Intent::SumF64,
        };
        shared.meet(intent, own.len(), &[])?;
        let piece = PIECE / size_of::<T>();
        let pieces = own.chunks(piece).zip(sums.chunks_mut(piece));
        pieces.for_each(|piece| shared.link.sum(piece.into()));
        Ok(())
    }

    /// Refuses to go on, on all ranks, unless they have the same settings.
    ///
    /// # Errors
    ///
    /// [`Error::Differ`] names the settings and their values.
    pub fn agree(&self, settings: &BTreeMap<String, String>) -> Result<(), Error> {
        let first = self.broadcast(settings)?;
        let phrase = |[name, theirs, ours]: [String; 3]| {
            format!("`{name}` is {theirs} on rank 0 and {ours} there")
        };
        let mut found = Vec::from_iter(differences(&first, settings).map(phrase));
        if let more @ 1.. = found.len().saturating_sub(SHOWN_DIFFERENCES) {
            found.splice(SHOWN_DIFFERENCES.., [format!("and {more} more")]);
        }
        let mut all = self.gather(&found.join("; "))?.into_iter().enumerate();
        match all.find(|(_, found)| !found.is_empty()) {
            Some((rank, differences)) => Err(Error::Differ { rank, differences }),
            None => Ok(()),
        }
    }

    /// Takes the place of this rank's next collective, and makes that an [`Error::Failed`] for the
    /// others. It waits until they have come to it.
    pub fn fail(&self, cause: impl fmt::Display) {
        if let Some(shared) = &self.shared {
            let cause = cause.to_string();
            let _ = (shared.lock()).meet(Intent::Fail, cause.len(), cause.as_bytes());
        }
    }

    /// Runs `work`, which may have collectives, on all ranks. If it fails or panics on one, it fails on all.
    pub fn together<T, E>(&self, work: impl FnOnce() -> Result<T, E>) -> Result<T, E>
    where
        E: From<Error> + fmt::Display,
    {
        let Some(shared) = &self.shared else {
            return work();
        };
        self.barrier()?;
        let outcome = catch_unwind(AssertUnwindSafe(work));
        let is_known = shared.lock().has_failed;
        match &outcome {
            Ok(Ok(_)) => self.barrier()?,
            _ if is_known => {}
            Ok(Err(error)) => self.fail(error),
            Err(panic) => {
                let text = panic.downcast_ref::<String>().map(String::as_str);
                let text = text.or(panic.downcast_ref().copied()).unwrap_or_default();
                self.fail(format_args!("it panicked: {text}"));
            }
        }
        outcome.unwrap_or_else(|panic| resume_unwind(panic))
    }

    /// For a transport, before it shuts down. It waits until all ranks leave, and meanwhile makes each
    /// collective of theirs an [`Error::Left`].
    pub fn leave(&self) {
        if let Some(shared) = &self.shared {
            while shared.lock().meet(Intent::Leave, 0, &[]).is_err() {}
        }
    }

    fn encode(&self, value: &impl Serialize) -> Result<Vec<u8>, Error> {
        let mut bytes = Vec::with_capacity(INLINE);
        let encoded = ciborium::into_writer(value, &mut bytes);
        let encoded = encoded.map_err(|cause| Error::Value(cause.to_string()));
        encoded.inspect_err(|error| self.fail(error))?;
        Ok(bytes)
    }
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Error> {
    ciborium::from_reader(bytes).map_err(|cause| {
        Error::Value(format!(
            "{cause}; all ranks must make the same calls in the same order"
        ))
    })
}

impl Shared {
    fn meet(&mut self, intent: Intent, len: usize, message: &[u8]) -> Result<Meeting, Error> {
        let meeting = Meeting::hold(&*self.link, intent, len, message);
        let outcome = match meeting.first_to(Intent::Fail) {
            Some(rank) => Err(Error::Failed {
                rank,
                cause: String::from_utf8_lossy(&self.message(&meeting, rank, message)).into_owned(),
            }),
            None => meeting.check().map(|()| meeting),
        };
        self.has_failed = outcome.is_err();
        outcome
    }

    /// The whole message of `root`, which sends it if it did not fit in its note.
    fn message(&self, meeting: &Meeting, root: usize, own: &[u8]) -> Vec<u8> {
        let note = meeting.note(root);
        if let Some(whole) = note.message() {
            return whole.to_vec();
        }
        let mut bytes = match root == self.link.place().rank {
            true => own.to_vec(),
            false => vec![0; note.len()],
        };
        (bytes.chunks_mut(PIECE)).for_each(|piece| self.link.broadcast(root, piece));
        bytes
    }
}

impl fmt::Debug for Ranks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rank {} of {}", self.rank(), self.size())
    }
}

/// The name and both values of each setting that differs, escaped for a terminal.
pub fn differences<'a>(
    one: &'a BTreeMap<String, String>,
    other: &'a BTreeMap<String, String>,
) -> impl Iterator<Item = [String; 3]> {
    let added = other.keys().filter(|name| !one.contains_key(*name));
    let shown = |text: Option<&String>| {
        text.map_or("not set".to_owned(), |it| it.escape_debug().to_string())
    };
    (one.keys().chain(added))
        .filter(|name| one.get(*name) != other.get(*name))
        .map(move |name| [Some(name), one.get(name), other.get(name)].map(shown))
}
