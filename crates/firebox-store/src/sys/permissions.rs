//! Giving a new file the permissions and the owners of older ones.

use std::fs::{File, Metadata, OpenOptions};
use std::io;
use std::path::Path;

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
