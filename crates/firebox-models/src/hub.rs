//! A model's files from Hugging Face, or from the mirror in `HF_ENDPOINT`.

use std::{
    env, fs,
    io::{self, Write},
    path::{Component, Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use atomic_write_file::AtomicWriteFile;

/// The path of one file of `model`, which is a folder or a name such as `HuggingFaceTB/SmolLM2-135M`.
/// It is fetched once, into the user's cache folder, where all files of a model lie together.
pub fn file(model: &str, file: &str) -> Result<PathBuf> {
    if Path::new(model).is_dir() {
        return Ok(Path::new(model).join(file));
    }
    let is_name = |part| matches!(part, Component::Normal(_));
    ensure!(
        Path::new(model).components().all(is_name),
        "{model:?} is neither a folder nor a model's name"
    );
    let cache = dirs::cache_dir().context("this user has no cache folder")?;
    let folder = cache.join("firebox/models").join(model);
    let path = folder.join(file);
    if !path.exists() {
        let fetch = || {
            fs::create_dir_all(&folder)?;
            let mut out = AtomicWriteFile::open(&path)?;
            download(model, file, &mut out)?;
            anyhow::Ok(out.commit()?)
        };
        fetch().with_context(|| format!("cannot fetch {file} of {model:?} into {folder:?}"))?;
    }
    Ok(path)
}

/// Writes one file of the model's main branch to `out`.
pub fn download(model: &str, file: &str, out: &mut impl Write) -> Result<()> {
    let hub = env::var("HF_ENDPOINT").unwrap_or_else(|_| "https://huggingface.co".to_owned());
    let url = format!("{}/{model}/resolve/main/{file}", hub.trim_end_matches('/'));
    let client = ureq::builder().timeout_read(Duration::from_secs(300));
    io::copy(&mut client.build().get(&url).call()?.into_reader(), out)?;
    Ok(())
}
