//! Gets the backbone's weights from Hugging Face, once.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use burn::tensor::Device;
use tempfile::NamedTempFile;

use super::resnet::ResNet18;

const MODEL: &str = "timm/resnet18.a1_in1k";
const FILE: &str = "model.safetensors";

pub fn check_weights(path: &Path) -> Result<()> {
    ensure!(path.is_file(), "--weights {} is not a file", path.display());
    ResNet18::load(path, &Device::flex()).map(drop)
}

pub fn fetch_weights() -> Result<PathBuf> {
    fetch().with_context(|| {
        format!("cannot get the weights; download {FILE} of {MODEL} from Hugging Face and pass --weights FILE")
    })
}

fn fetch() -> Result<PathBuf> {
    let folder = dirs::cache_dir().context("this user has no cache folder")?;
    let folder = folder.join("firebox");
    let kept = folder.join("resnet18.a1_in1k.safetensors");
    if check_weights(&kept).is_ok() {
        return Ok(kept);
    }
    fs::create_dir_all(&folder)?;
    let mut download = NamedTempFile::new_in(&folder)?;
    firebox_models::hub::download(MODEL, FILE, &mut download)?;
    check_weights(download.path()).context("the download is not the weights")?;
    download.persist(&kept)?;
    Ok(kept)
}
