use std::{fs::File, io, path::Path};

use firebox_adam::tensor_file::is_unsupported;

/// Makes a folder's entries durable, where its file system has a way to. Only Unix can open a folder for that.
pub fn sync_folder(folder: &Path) -> io::Result<()> {
    if !cfg!(unix) {
        return Ok(());
    }
    match File::open(folder)?.sync_all() {
        Err(cause) if is_unsupported(&cause) => Ok(()),
        outcome => outcome,
    }
}
