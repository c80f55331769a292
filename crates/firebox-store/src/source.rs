//! Reading one append-only file, mapped or positioned, without holding many descriptors.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;

use crate::bytes::{Buffer, Bytes};
use crate::format::frame;
use crate::sys::{self, Mapping};
use crate::{Damage, Error, ReadMode, Result};

/// The most files that one handle keeps open for positioned reads.
const OPEN_FILES: usize = 24;
/// A first positioned read of this size fetches a small record whole.
const FIRST_READ: u64 = 4096;

pub(crate) const CUT_SHORT: &str = "the file ends too soon";

/// Opens the sources of one handle.
pub(crate) struct Opener {
    mode: ReadMode,
    /// The owners of the open descriptors, oldest first.
    open: Mutex<VecDeque<Weak<Descriptor>>>,
}

type Descriptor = Mutex<Option<Arc<File>>>;

impl Opener {
    pub fn new(mode: ReadMode) -> Arc<Self> {
        let open = Mutex::default();
        Arc::new(Self { mode, open })
    }

    /// A source that opens `path` when it is first read, and expects it to grow to `reserve`.
    pub fn source(self: &Arc<Self>, path: PathBuf, reserve: u64) -> Arc<Source> {
        Arc::new(Source {
            path,
            reserve,
            opener: self.clone(),
            access: OnceLock::new(),
            descriptor: Arc::default(),
        })
    }

    fn admit(&self, descriptor: &Arc<Descriptor>) {
        let mut open = self.open.lock();
        open.retain(|owner| owner.strong_count() > 0);
        open.push_back(Arc::downgrade(descriptor));
        if open.len() > OPEN_FILES
            && let Some(oldest) = open.pop_front().and_then(|owner| owner.upgrade())
        {
            *oldest.lock() = None;
        }
    }
}

enum Access {
    Mapped(Arc<Mapping>),
    Positioned { len: AtomicU64 },
}

/// A file that is missing or too short reads as [`Error::Damaged`].
pub(crate) struct Source {
    pub path: PathBuf,
    reserve: u64,
    opener: Arc<Opener>,
    access: OnceLock<Access>,
    descriptor: Arc<Descriptor>,
}

impl Source {
    pub fn damage(&self, offset: u64, reason: &'static str) -> Damage {
        Damage::new(&self.path, offset, reason)
    }

    fn failure(&self, offset: u64, error: io::Error) -> Error {
        match error.kind() {
            ErrorKind::NotFound | ErrorKind::StaleNetworkFileHandle => {
                self.damage(0, "the file is missing").into()
            }
            ErrorKind::UnexpectedEof => self.damage(offset, CUT_SHORT).into(),
            _ => Error::io("read", &self.path)(error),
        }
    }

    /// Opens the file anew, which is also what makes NFS look at its size again.
    fn open(&self) -> Result<(File, u64)> {
        let opened = File::open(&self.path).and_then(|file| {
            let len = file.metadata()?.len();
            Ok((file, len))
        });
        opened.map_err(|error| self.failure(0, error))
    }

    #[inline]
    fn access(&self) -> Result<&Access> {
        self.access.get().map_or_else(|| self.first_access(), Ok)
    }

    #[cold]
    fn first_access(&self) -> Result<&Access> {
        let (file, len) = self.open()?;
        let access = if self.opener.mode == ReadMode::Mapped {
            let mapping = Mapping::new(&file, len, self.reserve).map_err(|source| Error::Map {
                path: self.path.clone(),
                source: Arc::new(source),
            })?;
            Access::Mapped(Arc::new(mapping))
        } else {
            self.keep(file);
            let len = AtomicU64::new(len);
            Access::Positioned { len }
        };
        Ok(self.access.get_or_init(|| access))
    }

    fn keep(&self, file: File) -> Arc<File> {
        let file = Arc::new(file);
        let was_closed = self.descriptor.lock().replace(file.clone()).is_none();
        if was_closed {
            self.opener.admit(&self.descriptor);
        }
        file
    }

    /// The bytes that the file is known to have.
    pub fn len(&self) -> Result<u64> {
        Ok(match self.access()? {
            Access::Mapped(mapping) => mapping.bytes().len() as u64,
            Access::Positioned { len } => len.load(Ordering::Acquire),
        })
    }

    /// The bytes that the file has now.
    pub fn measure(&self) -> Result<u64> {
        Ok(self.open()?.1)
    }

    /// A source that reads the `len` bytes which the file is known to have: this one if it can.
    pub fn grown(self: &Arc<Self>, len: u64) -> Result<Arc<Self>> {
        match self.access()? {
            Access::Mapped(mapping) if !mapping.grow(len) => {
                let reserve = self.reserve.max(len.saturating_mul(2));
                return Ok(self.opener.source(self.path.clone(), reserve));
            }
            Access::Mapped(_) => {}
            Access::Positioned { len: known } => _ = known.fetch_max(len, Ordering::Release),
        }
        Ok(self.clone())
    }

    /// The mapping, unless reads are positioned.
    #[inline]
    pub fn mapping(&self) -> Result<Option<&Mapping>> {
        Ok(match self.access()? {
            Access::Mapped(mapping) => Some(mapping),
            Access::Positioned { .. } => None,
        })
    }

    pub fn read(&self, offset: u64, len: u64) -> Result<Bytes> {
        let known = self.len()?;
        let end = offset.checked_add(len).filter(|&end| end <= known);
        let end = end.ok_or_else(|| self.damage(offset, CUT_SHORT))?;
        if let Access::Mapped(mapping) = self.access()? {
            let range = offset as usize..end as usize;
            return Ok(Bytes::mapped(mapping.clone(), range));
        }
        let kept = self.descriptor.lock().clone();
        let file = match kept {
            Some(file) => file,
            None => self.keep(self.open()?.0),
        };
        let mut buffer = Buffer::zeroed(len as usize);
        sys::read_exact_at(&file, &mut buffer, offset)
            .map_err(|error| self.failure(offset, error))?;
        Ok(buffer.into())
    }

    /// Up to `len` bytes: fewer where the file ends.
    pub fn read_some(&self, offset: u64, len: u64) -> Result<Bytes> {
        let known = self.len()?;
        let offset = offset.min(known);
        self.read(offset, len.min(known - offset))
    }

    /// The frame at `offset`, unverified.
    pub fn read_frame(&self, offset: u64) -> Result<Bytes> {
        self.read_frame_of_about(offset, 0)
    }

    /// The same, in one read if the frame is no longer than `expected`.
    pub fn read_frame_of_about(&self, offset: u64, expected: u64) -> Result<Bytes> {
        let start = self.read_some(offset, expected.max(FIRST_READ))?;
        match frame::declared_len(&start) {
            Some(len) if len <= start.len() as u64 => Ok(start.slice(0..len as usize)),
            Some(len) => self.read(offset, len),
            None if start.len() < frame::PREFIX_LEN => Err(self.damage(offset, CUT_SHORT).into()),
            None => Err(self.damage(offset, frame::BAD_HEADER).into()),
        }
    }
}
