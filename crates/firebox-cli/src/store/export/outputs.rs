//! The files of an export by rows. It replaces none that its user has not named or given up, and
//! leaves no rows beside the keys of another export.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use atomic_write_file::AtomicWriteFile;
use firebox_report::atomic_file;

use crate::store::keys::file::beside;

pub struct Outputs<'a> {
    pub out: &'a Path,
    may_replace: bool,
    keys: AtomicWriteFile,
}

impl<'a> Outputs<'a> {
    pub fn new(out: &'a Path, may_replace: bool) -> Result<Self> {
        Ok(Self {
            out,
            may_replace,
            keys: atomic_file(&beside(out))?,
        })
    }

    /// The new key file, which is filled before anything else.
    pub fn key_file(&self) -> &File {
        self.keys.as_file()
    }

    /// Starts the files of rows, if that harms no other.
    pub fn create(&self, paths: &[PathBuf]) -> Result<Vec<AtomicWriteFile>> {
        const ADVICE: &str = "export under another name";
        let key_path = beside(self.out);
        for path in paths.iter().filter(|path| is_there(path)) {
            let shown = path.display();
            ensure!(
                self.may_replace || path == self.out,
                "{shown} is there already; {ADVICE}, or add --replace"
            );
            if let Some(keys) = keys_of(path).filter(|keys| *keys != key_path)
                && self.would_change(&keys)?
            {
                let keys = keys.display();
                bail!("{keys} would no longer name the rows of {shown}; {ADVICE}");
            }
        }
        if self.would_change(&key_path)? {
            let keys = key_path.display();
            for entry in fs::read_dir(self.out.with_file_name("."))? {
                let other = self.out.with_file_name(entry?.file_name());
                ensure!(
                    paths.contains(&other) || keys_of(&other).as_ref() != Some(&key_path),
                    "{keys} has other keys, and may name the rows of {}; {ADVICE}, or remove that file",
                    other.display()
                );
            }
            ensure!(
                self.may_replace,
                "{keys} is there already, with other keys; {ADVICE}, or add --replace"
            );
        }
        let files = paths.iter().map(|path| atomic_file(path));
        Ok(files.collect::<io::Result<_>>()?)
    }

    /// Whether `path` is there, and holds something else than the new keys.
    fn would_change(&self, path: &Path) -> io::Result<bool> {
        if !path.is_file() {
            return Ok(is_there(path));
        }
        self.key_file().rewind()?;
        let (mut old, mut new) = (BufReader::new(File::open(path)?), self.key_file());
        let mut piece = Vec::new();
        loop {
            let known = old.fill_buf()?;
            piece.clear();
            let len = known.len();
            (&mut new).take(len.max(1) as u64).read_to_end(&mut piece)?;
            if piece != known || len == 0 {
                return Ok(piece != known);
            }
            old.consume(len);
        }
    }

    /// Old keys go first and the new ones come last, so that a kill leaves no rows mislabelled.
    /// Returns all the paths.
    pub fn commit(
        self,
        mut paths: Vec<PathBuf>,
        files: Vec<AtomicWriteFile>,
    ) -> Result<Vec<PathBuf>> {
        let key_path = beside(self.out);
        for file in files.iter().chain([&self.keys]) {
            file.sync_all()?;
        }
        if self.would_change(&key_path)? {
            fs::remove_file(&key_path)?;
        }
        files.into_iter().try_for_each(AtomicWriteFile::commit)?;
        if !is_there(&key_path) {
            self.keys.commit()?;
        }
        paths.push(key_path);
        Ok(paths)
    }
}

fn is_there(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

/// The key file that a reader would take for a file of rows: its own, or for `STEM.FIELD.npy` that
/// of `STEM`. A field's name may have dots.
fn keys_of(path: &Path) -> Option<PathBuf> {
    let ending = path.extension()?.to_ascii_lowercase();
    let stems = match ending.to_str()? {
        "npy" => usize::MAX,
        "npz" | "safetensors" => 1,
        _ => 0,
    };
    let shorter =
        |path: &PathBuf| Some(path.with_extension("")).filter(|it| it.extension().is_some());
    let paths = std::iter::successors(Some(path.to_owned()), shorter);
    paths
        .take(stems)
        .map(|path| beside(&path))
        .find(|keys| keys.exists())
}
