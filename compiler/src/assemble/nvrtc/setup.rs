//! Fetching NVIDIA's NVRTC wheel. pip does the download, so that the user's index, proxy and
//! certificate settings all apply.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{fs, io};

use graphshot_runtime::Device;

use super::NvrtcError;
use super::cache::cache_folder;
use super::library::Nvrtc;

/// A release of NVRTC that can be fetched.
#[derive(Debug)]
pub struct Pin {
    pub cuda: (u32, u32),
    pub version: &'static str,
    package: &'static str,
    /// The hashes of the wheels for x86-64 and for AArch64.
    sha256: [&'static str; 2],
}

impl Pin {
    /// The newest first. 12.8 is the first that knows Blackwell.
    pub const ALL: [Self; 3] = [
        Self {
            cuda: (13, 0),
            version: "13.0.88",
            package: "nvidia-cuda-nvrtc",
            sha256: [
                "ad9b6d2ead2435f11cbb6868809d2adeeee302e9bb94bcf0539c7a40d80e8575",
                "d27f20a0ca67a4bb34268a5e951033496c5b74870b868bacd046b1b8e0c3267b",
            ],
        },
        Self {
            cuda: (12, 8),
            version: "12.8.93",
            package: "nvidia-cuda-nvrtc-cu12",
            sha256: [
                "a7756528852ef889772a84c6cd89d41dfa74667e24cca16bb31f8f061e3e9994",
                "fc1fec1e1637854b4c0a65fb9a8346b51dd9ee69e61ebaccc82058441f15bce8",
            ],
        },
        Self {
            cuda: (12, 4),
            version: "12.4.127",
            package: "nvidia-cuda-nvrtc-cu12",
            sha256: [
                "a178759ebb095827bd30ef56598ec182b85547f1508941a3d560eb7ea1fbf338",
                "0eedf14185e04b76aa05b1fea04133e59f465b6f960c0cbf4e37c3cb6b0ea198",
            ],
        },
    ];

    /// The newest that a driver of this CUDA version can use.
    pub fn for_cuda(cuda: (u32, u32)) -> Option<&'static Self> {
        Self::ALL.iter().find(|pin| pin.cuda <= cuda)
    }

    /// For this machine's driver. With none that can run a plan, it is the newest.
    pub fn for_driver() -> &'static Self {
        Device::driver_version().ok().and_then(Self::for_cuda).unwrap_or(&Self::ALL[0])
    }

    pub(super) fn folder(&self, cache: &Path) -> PathBuf {
        cache.join(format!("nvrtc-{}", self.version))
    }
}

/// Where NVIDIA's wheel keeps its libraries.
pub(super) fn in_wheel(major: u32) -> &'static str {
    if major == 12 { "nvidia/cuda_nvrtc/lib" } else { "nvidia/cu13/lib" }
}

/// Puts the release in the cache, unless it is there, and returns its folder.
/// pip's progress goes to standard error.
pub fn setup(pin: &Pin) -> Result<PathBuf, NvrtcError> {
    let fail = |why| NvrtcError::Setup { why };
    let cache = cache_folder()
        .ok_or_else(|| fail("there is no home folder; set GRAPHSHOT_CACHE to a folder".into()))?;
    let folder = pin.folder(&cache);
    if Nvrtc::open(&folder, pin.cuda.0).is_err() {
        fetch(pin, &cache, &folder).map_err(fail)?;
        Nvrtc::open(&folder, pin.cuda.0).map_err(fail)?;
    }
    Ok(folder)
}

fn fetch(release: &Pin, cache: &Path, folder: &Path) -> Result<(), String> {
    let Pin { cuda: (major, _), version, package, sha256 } = *release;
    let unwritable = |error: io::Error| {
        format!("cannot write to {}: {error}; set GRAPHSHOT_CACHE to a folder", cache.display())
    };
    let mut pip = find_pip().ok_or(
        "pip is not installed. Install it (the package python3-pip on Debian, Ubuntu and Fedora), \
         or install a CUDA toolkit",
    )?;
    fs::create_dir_all(cache).map_err(unwritable)?;
    let draft = tempfile::tempdir_in(cache).map_err(unwritable)?;
    let (pin, unpacked) = (draft.path().join("requirements.txt"), draft.path().join("wheel"));
    let hashes = sha256.map(|hash| format!(" --hash=sha256:{hash}")).concat();
    fs::write(&pin, format!("{package}=={version}{hashes}\n")).map_err(unwritable)?;

    pip.args(["install", "--require-hashes", "--no-deps", "--only-binary=:all:", "--no-user"]);
    pip.arg("--requirement").arg(&pin).arg("--target").arg(&unpacked);
    // These guard a Python installation, and none is touched.
    pip.env("PIP_REQUIRE_VIRTUALENV", "0").env("PIP_ROOT_USER_ACTION", "ignore");
    let status = pip.stdin(Stdio::null()).stdout(io::stderr()).status();
    if !status.is_ok_and(|status| status.success()) {
        return Err("pip failed, as it says above. Check the network and `pip config list`, or \
                    set GRAPHSHOT_NVRTC to a folder that holds libnvrtc.so.13 or .12"
            .into());
    }

    let libraries = unpacked.join(in_wheel(major));
    // The wheel has a second build of each library, which is never loaded.
    for entry in fs::read_dir(&libraries).map_err(unwritable)?.flatten() {
        if entry.file_name().to_string_lossy().contains(".alt.") {
            fs::remove_file(entry.path()).map_err(unwritable)?;
        }
    }
    // Another process may have finished meanwhile. Anything else in the way is a damaged copy.
    if fs::rename(&libraries, folder).is_err() && Nvrtc::open(folder, major).is_err() {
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
