//! File operations that differ between operating systems.
#![allow(unsafe_code)]

use std::fs::{self, File, Metadata, OpenOptions};
use std::io;
use std::path::Path;

#[cfg(unix)]
pub(crate) fn read_exact_at(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<()> {
    std::os::unix::fs::FileExt::read_exact_at(file, buffer, offset)
}

#[cfg(windows)]
pub(crate) fn read_exact_at(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<()> {
    use std::os::windows::fs::FileExt;
    let mut done = 0;
    while done < buffer.len() {
        match file.seek_read(&mut buffer[done..], offset + done as u64)? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            read => done += read,
        }
    }
    Ok(())
}

/// Makes the folder's list of names durable, where the system has a way to.
pub(crate) fn sync_folder(path: &Path) -> io::Result<()> {
    match cfg!(unix) {
        true => File::open(path)?.sync_all(),
        false => Ok(()),
    }
}

/// Whether the file system does not offer the call that failed: EINVAL, ENOSYS or ENOTSUP.
pub(crate) fn is_unsupported(error: &io::Error) -> bool {
    // On macOS this is not the EOPNOTSUPP that the standard library knows.
    #[cfg(unix)]
    if error.raw_os_error() == Some(libc::ENOTSUP) {
        return true;
    }
    matches!(
        error.kind(),
        io::ErrorKind::InvalidInput | io::ErrorKind::Unsupported
    )
}

/// Tells a file from another that has taken its name, on systems that number their files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct FileId(u64);

impl FileId {
    #[cfg(unix)]
    pub fn of(metadata: &Metadata) -> Self {
        Self(std::os::unix::fs::MetadataExt::ino(metadata))
    }

    #[cfg(not(unix))]
    pub fn of(_metadata: &Metadata) -> Self {
        Self(0)
    }

    /// Whether `path` still leads to `file`.
    pub fn is_at(file: &File, path: &Path) -> bool {
        let both = (file.metadata(), fs::metadata(path));
        matches!(both, (Ok(open), Ok(named)) if Self::of(&open) == Self::of(&named))
    }
}

/// Starts writing a range to the disk, so that the sync at the end of a long commit has little
/// left to wait for. Only a hint: the sync reports any error.
#[cfg(target_os = "linux")]
pub(crate) fn start_writeback(file: &File, offset: u64, len: u64) {
    use std::os::fd::AsRawFd;
    let flags = libc::SYNC_FILE_RANGE_WRITE;
    // SAFETY: the call takes no pointer, and `file` keeps the descriptor open.
    unsafe { libc::sync_file_range(file.as_raw_fd(), offset as _, len as _, flags) };
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn start_writeback(_file: &File, _offset: u64, _len: u64) {}

/// Makes a file to append to, which grants only what all of `models` grant, and has the owners of
/// the last. Without a model it is like any new file.
#[cfg(unix)]
pub(crate) fn create_like(path: &Path, models: &[Metadata]) -> io::Result<File> {
    use std::fs::Permissions;
    use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
    const OWNER: u32 = 0o600;
    const GROUP: u32 = 0o060;

    let mut options = OpenOptions::new();
    options.append(true).create_new(true);
    let Some(last) = models.last() else {
        return options.open(path);
    };
    // Private at first: whoever opened it before the change of mode could go on reading.
    let file = options.mode(OWNER).open(path)?;
    let mut mode = models.iter().fold(0o666, |mode, model| mode & model.mode());
    let _only_root_can = fchown(&file, Some(last.uid()), None);
    if fchown(&file, None, Some(last.gid())).is_err() {
        // The writer's own group gets what anyone gets.
        mode &= !GROUP | mode << 3;
    }
    let _some_file_systems_have_no_modes =
        file.set_permissions(Permissions::from_mode(mode | OWNER));
    Ok(file)
}

/// Here a new file takes its permissions from its folder.
#[cfg(not(unix))]
pub(crate) fn create_like(path: &Path, _models: &[Metadata]) -> io::Result<File> {
    OpenOptions::new().append(true).create_new(true).open(path)
}
