//! Running the command as a user does.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use firebox_store::{Field, Store};
use tempfile::TempDir;

/// A folder to work in, which starts with the fixtures.
pub struct Desk(TempDir);

impl Desk {
    pub fn new() -> Self {
        let desk = Self(TempDir::new().unwrap());
        let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures");
        for name in ["store", "tables", "frames"] {
            copy_into(&fixtures.join(name), desk.0.path());
        }
        desk
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// `firebox` with these words.
    pub fn command(&self, words: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_firebox"));
        command.current_dir(&self.0).args(words.split(' '));
        command
    }

    /// Runs `firebox store` with these words, expects `status`, and returns all that it printed.
    #[track_caller]
    pub fn run(&self, words: &str, status: i32) -> String {
        self.firebox(&format!("store {words}"), status)
    }

    #[track_caller]
    pub fn firebox(&self, words: &str, status: i32) -> String {
        let output = self.command(words).output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert_eq!(output.status.code(), Some(status), "{words}: {text}");
        text
    }

    /// Expects `firebox store` to refuse these words for this cause, and to leave the desk as it was.
    #[track_caller]
    pub fn assert_refused(&self, words: &str, cause: &str) {
        let before = self.files(".");
        let text = self.run(words, 2);
        assert!(text.contains(cause), "{words}: {text}");
        assert!(self.files(".") == before, "{words} changed a file");
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.path(name), bytes).unwrap();
    }

    pub fn open(&self, store: &str) -> Store {
        Store::open(self.path(store)).unwrap()
    }

    pub fn assert_record(&self, store: &str, key: impl AsRef<[u8]>, fields: &[Field]) {
        let record = self.open(store).get(key).unwrap().unwrap();
        assert_eq!(Vec::from_iter(record.fields()), fields);
    }

    pub fn files(&self, folder: &str) -> Vec<(PathBuf, Vec<u8>)> {
        let paths = fs::read_dir(self.path(folder))
            .unwrap()
            .map(|entry| entry.unwrap().path());
        let mut files =
            Vec::from_iter(paths.map(|path| (path.clone(), fs::read(path).unwrap_or_default())));
        files.sort();
        files
    }

    /// Flips a bit where `file` holds `needle`.
    pub fn damage(&self, file: &str, needle: &[u8]) {
        let mut bytes = fs::read(self.path(file)).unwrap();
        let at = bytes
            .windows(needle.len())
            .position(|window| window == needle)
            .unwrap();
        bytes[at] ^= 1;
        fs::write(self.path(file), bytes).unwrap();
    }
}

fn copy_into(source: &Path, target: &Path) {
    fs::create_dir_all(target).unwrap();
    for entry in fs::read_dir(source).unwrap().map(Result::unwrap) {
        let (from, to) = (entry.path(), target.join(entry.file_name()));
        match from.is_dir() {
            true => copy_into(&from, &to),
            false => drop(fs::copy(from, to).unwrap()),
        }
    }
}

pub fn floats(range: std::ops::Range<u8>) -> Vec<u8> {
    range
        .flat_map(|value| f32::from(value).to_le_bytes())
        .collect()
}

pub fn integers(values: impl IntoIterator<Item = i64>) -> Vec<u8> {
    values.into_iter().flat_map(i64::to_le_bytes).collect()
}
