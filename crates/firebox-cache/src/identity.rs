//! From a module or a tag to the folder of its cache.

use std::path::{Path, PathBuf};

use burn::module::{Module, ModuleVisitor, Param};
use burn::tensor::kind::Basic;
use burn::tensor::{Bool, DType, Int, Tensor};
use firebox_cache_policy::{CacheName, FORMAT, Fingerprint, ParsedName, Tag};

use crate::tensors::{download, is_reduced, widen};
use crate::{Error, Result};

pub(crate) fn tag(text: &str) -> Result<Tag> {
    Tag::new(text).map_err(|reason| Error::invalid("tag", reason.to_string()))
}

/// Reads a cache's name back from its path.
pub(crate) fn parse(path: &Path) -> Result<CacheName> {
    match ParsedName::of(path) {
        Some(ParsedName::Known(name)) => Ok(name),
        Some(ParsedName::Newer { format, .. }) => Err(Error::NewerFormat {
            path: path.into(),
            found: format,
            supported: FORMAT,
        }),
        None => {
            let path = path.display();
            let reason = format!("{path} is not named <tag>.v{FORMAT}.<fingerprint>.<storage>");
            Err(Error::invalid("cache path", reason))
        }
    }
}

/// The path of the one cache in `folder` that has the tag `text`.
pub(crate) fn find(folder: &Path, text: &str) -> Result<PathBuf> {
    let wanted = tag(text)?;
    let unreadable = |source| Error::Folder {
        path: folder.into(),
        source,
    };
    let (mut paths, mut others) = (Vec::new(), Vec::new());
    for entry in std::fs::read_dir(folder).map_err(unreadable)? {
        let path = entry.map_err(unreadable)?.path();
        match ParsedName::of(&path).filter(|_| path.is_dir()) {
            Some(name) if *name.tag() == wanted => paths.push(path),
            Some(name) => others.push(name.tag().to_string()),
            None => {}
        }
    }
    paths.sort();
    others.sort();
    others.dedup();
    let tag = text.to_owned();
    match paths.len() {
        0 => Err(Error::UnknownTag {
            folder: folder.into(),
            tag,
            found: others,
        }),
        1 => Ok(paths.remove(0)),
        _ => Err(Error::AmbiguousTag { tag, paths }),
    }
}

/// What a cache needs to know of a module's parameters. Their ids are random, and left out.
pub(crate) struct Weights {
    pub fingerprint: Fingerprint,
    /// Whether any has reduced precision.
    pub are_reduced: bool,
    path: Vec<String>,
    error: Option<Error>,
}

impl Weights {
    pub fn of(module: &impl Module, tag: Tag) -> Result<Self> {
        let mut weights = Self {
            fingerprint: Fingerprint::new(tag),
            are_reduced: false,
            path: Vec::new(),
            error: None,
        };
        module.visit(&mut weights);
        weights.error.take().map_or(Ok(weights), Err)
    }

    fn add<const D: usize, K: Basic>(&mut self, tensor: Tensor<D, K>) {
        let dims = tensor.dims();
        self.are_reduced |= is_reduced(tensor.dtype());
        let data = match download(tensor) {
            Ok(data) => widen(data),
            Err(error) => return self.error = Some(error),
        };
        let dtype = match data.dtype() {
            DType::QFloat(scheme) => format!("{scheme:?}"),
            DType::Bool(_) => "bool".to_owned(),
            other => other.name().to_owned(),
        };
        (self.fingerprint).add_weight(&self.path.join("."), &dtype, &dims, data.as_bytes());
    }
}

impl ModuleVisitor for Weights {
    fn enter_module(&mut self, name: &str, _container: &str) {
        self.path.push(name.to_owned());
    }

    fn exit_module(&mut self, _name: &str, _container: &str) {
        self.path.pop();
    }

    fn visit_float<const D: usize>(&mut self, param: &Param<Tensor<D>>) {
        self.add(param.val());
    }

    fn visit_int<const D: usize>(&mut self, param: &Param<Tensor<D, Int>>) {
        self.add(param.val());
    }

    fn visit_bool<const D: usize>(&mut self, param: &Param<Tensor<D, Bool>>) {
        self.add(param.val());
    }
}
