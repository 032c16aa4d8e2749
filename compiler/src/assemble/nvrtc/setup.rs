//! Fetching NVIDIA's NVRTC wheel. pip does the download, so that the user's index, proxy and
//! certificate settings all apply.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{fs, io};

use super::NvrtcError;
use super::cache::cache_folder;
use super::library::Nvrtc;
use super::locate::IN_WHEEL;

/// PTX from a newer NVRTC may not load on the oldest driver that the runtime supports.
pub const PINNED_VERSION: &str = "13.0.88";

/// The hashes of the wheels for x86-64 and for AArch64.
const SHA256: [&str; 2] = [
    "ad9b6d2ead2435f11cbb6868809d2adeeee302e9bb94bcf0539c7a40d80e8575",
    "d27f20a0ca67a4bb34268a5e951033496c5b74870b868bacd046b1b8e0c3267b",
];

pub(super) fn install_folder(cache: &Path) -> PathBuf {
    cache.join(format!("nvrtc-{PINNED_VERSION}"))
}

/// Puts the pinned NVRTC in the cache, unless it is there, and returns its folder.
/// pip's progress goes to standard error.
pub fn setup() -> Result<PathBuf, NvrtcError> {
    let fail = |why| NvrtcError::Setup { why };
    let cache = cache_folder()
        .ok_or_else(|| fail("there is no home folder; set GRAPHSHOT_CACHE to a folder".into()))?;
    let folder = install_folder(&cache);
    if Nvrtc::open(&folder).is_err() {
        fetch(&cache, &folder).map_err(fail)?;
        Nvrtc::open(&folder).map_err(fail)?;
    }
    Ok(folder)
}

fn fetch(cache: &Path, folder: &Path) -> Result<(), String> {
    let unwritable = |error: io::Error| {
        format!("cannot write to {}: {error}; set GRAPHSHOT_CACHE to a folder", cache.display())
    };
    let mut pip = find_pip().ok_or(
        "pip is not installed. Install it (the package python3-pip on Debian, Ubuntu and Fedora), \
         or install a CUDA 13 toolkit",
    )?;
    fs::create_dir_all(cache).map_err(unwritable)?;
    let draft = tempfile::tempdir_in(cache).map_err(unwritable)?;
    let (pin, unpacked) = (draft.path().join("requirements.txt"), draft.path().join("wheel"));
    let hashes = SHA256.map(|hash| format!(" --hash=sha256:{hash}")).concat();
    fs::write(&pin, format!("nvidia-cuda-nvrtc=={PINNED_VERSION}{hashes}\n"))
        .map_err(unwritable)?;

    pip.args(["install", "--require-hashes", "--no-deps", "--only-binary=:all:", "--no-user"]);
    pip.arg("--requirement").arg(&pin).arg("--target").arg(&unpacked);
    // These guard a Python installation, and none is touched.
    pip.env("PIP_REQUIRE_VIRTUALENV", "0").env("PIP_ROOT_USER_ACTION", "ignore");
    let status = pip.stdin(Stdio::null()).stdout(io::stderr()).status();
    if !status.is_ok_and(|status| status.success()) {
        return Err("pip failed, as it says above. Check the network and `pip config list`, or \
                    set GRAPHSHOT_NVRTC to a folder that holds libnvrtc.so.13"
            .into());
    }

    let libraries = unpacked.join(IN_WHEEL);
    // The wheel has a second build of each library, which is never loaded.
    for entry in fs::read_dir(&libraries).map_err(unwritable)?.flatten() {
        if entry.file_name().to_string_lossy().contains(".alt.") {
            fs::remove_file(entry.path()).map_err(unwritable)?;
        }
    }
    // Another process may have finished meanwhile. Anything else in the way is a damaged copy.
    if fs::rename(&libraries, folder).is_err() && Nvrtc::open(folder).is_err() {
        fs::remove_dir_all(folder)
            .and_then(|()| fs::rename(&libraries, folder))
            .map_err(unwritable)?;
    }
    Ok(())
}

fn find_pip() -> Option<Command> {
    let spellings: [&[&str]; 3] = [&["python3", "-m", "pip"], &["pip3"], &["pip"]];
    let command = |words: &[&str]| {
        let mut command = Command::new(words[0]);
        command.args(&words[1..]);
        command
    };
    let works = |words: &&[&str]| {
        command(words).arg("--version").output().is_ok_and(|output| output.status.success())
    };
    spellings.into_iter().find(works).map(command)
}
