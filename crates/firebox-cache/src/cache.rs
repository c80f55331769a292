use std::path::Path;

use firebox_cache_policy::InUse;
use firebox_store::{Store, StoreBuilder};

use crate::identity;
use crate::key::KeyList;
use crate::tensors::{Field, Layout, rename};
use crate::{Features, Key, Output, Result, Storage};

/// The records of one module under one tag, which can be read without the module.
#[derive(Clone, Debug)]
pub struct Cache {
    store: Store,
    storage: Storage,
    in_use: InUse,
}

impl Cache {
    /// Opens the cache in `folder` that has `tag`, read-only.
    ///
    /// Fails, and lists what is there, if the tag names no cache or several.
    pub fn open(folder: impl AsRef<Path>, tag: &str) -> Result<Self> {
        Self::open_path(identity::find(folder.as_ref(), tag)?)
    }

    /// Opens one cache by its own path, read-only.
    pub fn open_path(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(path, &Store::builder().read_only(true))
    }

    /// Opens one cache by its own path, with other settings for its store.
    pub fn open_with(path: impl AsRef<Path>, options: &StoreBuilder) -> Result<Self> {
        let path = path.as_ref();
        let storage = identity::parse(path)?.storage;
        let (store, in_use) = InUse::open(path, || options.open(path))?;
        Ok(Self {
            in_use,
            store,
            storage,
        })
    }

    /// The outputs for `keys` as a data set, in that order. See [`Features::new`].
    pub fn features<O: Output>(
        &self,
        keys: impl IntoIterator<Item = impl Key>,
    ) -> Result<Features<O>> {
        self.features_of(KeyList::new(keys), self.fields::<O>())
    }

    /// Like [`features`](Self::features), from the named fields. See [`Features::named`].
    pub fn features_named<O: Output>(
        &self,
        keys: impl IntoIterator<Item = impl Key>,
        names: &[&str],
    ) -> Result<Features<O>> {
        self.features_of(KeyList::new(keys), rename(self.fields::<O>(), names)?)
    }

    pub(crate) fn features_of<O: Output>(
        &self,
        keys: KeyList,
        fields: Vec<Field>,
    ) -> Result<Features<O>> {
        Features::of(self.store.clone(), keys, fields, self.in_use.clone())
    }

    /// How this cache's records are read as `O`.
    pub(crate) fn fields<O: Output>(&self) -> Vec<Field> {
        let mut fields = Layout::of::<O>();
        for field in &mut fields {
            field.default_float = self.storage != Storage::Exact;
        }
        fields
    }

    /// The cache's own folder, which `firebox store` opens.
    pub fn path(&self) -> &Path {
        self.store.path()
    }

    /// The store, which has one record for each key.
    pub fn store(&self) -> &Store {
        &self.store
    }

    /// How floating-point values are kept.
    pub fn storage(&self) -> Storage {
        self.storage
    }
}
