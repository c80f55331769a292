//! Frozen weights, in a file beside a run's checkpoints that is named after its checksum. All
//! checkpoints with the same frozen weights share it.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
};

use super::{
    error::{CheckpointError, Result},
    manifest::{self, Digest, Manifest},
    sync::sync_folder,
    tensor_file::ModelFile,
};

/// Below this, or below half of the trained weights, they are worth less than a checkpoint that
/// needs no other file.
const LEAST_BYTES: u64 = 1 << 16;

fn file_name(digest: &Digest) -> String {
    let checksum = String::from_iter(digest.xxh3.chars().filter(char::is_ascii_hexdigit));
    format!("frozen-{checksum}.safetensors")
}

/// In the run's folder, unless it was copied into a checkpoint that has left that.
pub(super) fn path_for(checkpoint: &Path, digest: &Digest) -> PathBuf {
    let (name, run) = (file_name(digest), checkpoint.join(".."));
    let inside = Some(checkpoint.join(&name)).filter(|inside| inside.exists());
    inside.unwrap_or_else(|| run.canonicalize().unwrap_or(run).join(name))
}

/// The files of one run's folder.
#[derive(Clone, Debug)]
pub(super) struct FrozenFiles {
    folder: PathBuf,
    /// The file that this process has written or read through, and need not read again.
    sound: Arc<Mutex<Option<Digest>>>,
}

impl FrozenFiles {
    pub fn new(folder: PathBuf) -> Self {
        let sound = Arc::default();
        Self { folder, sound }
    }

    /// Makes sure that the folder has the frozen weights of `model`, unless they belong in the
    /// checkpoint itself. A file that is missing or damaged is written, by way of `draft`.
    pub fn share(&self, model: &mut ModelFile, draft: &Path) -> Result<Option<Digest>> {
        // A loop of the user's may have changed them, and nothing but their bytes would tell.
        let digest = Digest::of(|out| model.write_frozen(out));
        let digest = digest.map_err(CheckpointError::in_writing(draft))?;
        let trained = model.trained_bytes();
        // In a model without autodiff, the trained weights look frozen too.
        if trained == 0 || digest.bytes < LEAST_BYTES.max(trained / 2) {
            return Ok(None);
        }
        let name = file_name(&digest);
        let path = self.folder.join(&name);
        let mut sound = self.sound.lock().unwrap_or_else(PoisonError::into_inner);
        let is_there = match sound.as_ref() == Some(&digest) {
            true => fs::metadata(&path).is_ok_and(|file| file.len() == digest.bytes),
            false => digest.verify(&path).is_ok(),
        };
        if !is_there {
            manifest::write(&draft.join(&name), |out| model.write_frozen(out))?;
            (fs::rename(draft.join(&name), &path).and_then(|()| sync_folder(&self.folder)))
                .map_err(CheckpointError::io(&path))?;
        }
        *sound = Some(digest.clone());
        Ok(Some(digest))
    }

    /// Deletes the file of a checkpoint that is gone, unless another in the folder needs it, under any name.
    pub fn release(&self, digest: &Digest) -> Result<()> {
        for entry in fs::read_dir(&self.folder).map_err(CheckpointError::io(&self.folder))? {
            let other = entry.map_err(CheckpointError::io(&self.folder))?.path();
            let may_need_it = |other: Result<Manifest>| match other {
                Ok(manifest) => manifest.frozen.as_ref() == Some(digest),
                Err(error) => !matches!(error, CheckpointError::Damaged { .. }),
            };
            if manifest::is_ours(&other) && may_need_it(Manifest::read(&other)) {
                return Ok(());
            }
        }
        let path = self.folder.join(file_name(digest));
        match path.exists() {
            true => fs::remove_file(&path).map_err(CheckpointError::io(&path)),
            false => Ok(()),
        }
    }
}
