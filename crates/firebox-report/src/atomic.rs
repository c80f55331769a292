//! Replacing a file all at once.

use std::{io, path::Path};

use atomic_write_file::AtomicWriteFile;

/// Starts a file that takes `path` only when it is committed, so a reader never sees a part of it.
///
/// It keeps the permissions of the file that it replaces. Of a symbolic link it replaces the link
/// itself, and grants no more than the link's target did.
pub fn atomic_file(path: &Path) -> io::Result<AtomicWriteFile> {
    // The rename would fail only after all the writing, and leave the draft behind.
    if path.is_dir() {
        return Err(io::ErrorKind::IsADirectory.into());
    }
    let mut options = AtomicWriteFile::options();
    #[cfg(unix)]
    if path.is_symlink() {
        use atomic_write_file::unix::OpenOptionsExt as _;
        use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
        // The mode to preserve would be the link's own, which lets everyone write.
        let mode = path
            .metadata()
            .map_or(0o666, |target| target.mode() & 0o666);
        options.preserve_mode(false).mode(mode);
    }
    options.read(true).open(path)
}
