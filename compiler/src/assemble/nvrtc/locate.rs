//! Finding NVRTC on this machine.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;

use super::NvrtcError;
use super::cache::{cache_folder, path_variable, user_cache_folder};
use super::library::{FILE_NAME, Nvrtc};
use super::setup::install_folder;

/// Where NVIDIA's wheel keeps its libraries.
pub const IN_WHEEL: &str = "nvidia/cu13/lib";

static HOST_PACKAGES: OnceLock<Vec<PathBuf>> = OnceLock::new();

/// For a Python that graphshot runs inside: the folders of its packages.
pub fn prefer_packages_in(folders: Vec<PathBuf>) {
    HOST_PACKAGES.get_or_init(|| folders);
}

/// Tries GRAPHSHOT_NVRTC alone if it is set. Otherwise: the host Python's wheels, the cache,
/// toolkits, then the wheels of `python3`.
pub fn find() -> Result<Nvrtc, NvrtcError> {
    if let Some(folder) = path_variable("GRAPHSHOT_NVRTC") {
        return Nvrtc::open(&folder).map_err(|why| NvrtcError::WrongFolder { why });
    }
    let mut refusals = Vec::new();
    let folders = [host_wheels, fetched, toolkits, wheels].into_iter().flat_map(|list| list());
    for folder in folders.filter(|folder| folder.join(FILE_NAME).exists()) {
        match Nvrtc::open(&folder) {
            Ok(nvrtc) => return Ok(nvrtc),
            Err(why) => refusals.push(format!(" ({why})")),
        }
    }
    Err(NvrtcError::Missing { detail: refusals.concat() })
}

fn host_wheels() -> Vec<PathBuf> {
    let sites = HOST_PACKAGES.get().into_iter().flatten().filter(|site| site.is_absolute());
    sites.map(|site| site.join(IN_WHEEL)).collect()
}

fn fetched() -> Vec<PathBuf> {
    let caches = [cache_folder(), user_cache_folder()].into_iter().flatten();
    caches.map(|cache| install_folder(&cache)).collect()
}

fn toolkits() -> Vec<PathBuf> {
    let search_path = |name| env::split_paths(&env::var_os(name).unwrap_or_default()).collect();
    let programs: Vec<PathBuf> = search_path("PATH");
    let beside_nvcc = programs.into_iter().filter_map(|folder| {
        Some(folder.join("nvcc").canonicalize().ok()?.parent()?.parent()?.to_owned())
    });
    let roots = ["CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"]
        .into_iter()
        .filter_map(path_variable)
        .chain(beside_nvcc)
        .chain(["/usr/local/cuda", "/usr/local/cuda-13", "/opt/cuda", "/usr"].map(PathBuf::from));
    let multiarch = format!("lib/{}-linux-gnu", env::consts::ARCH);
    let mut folders: Vec<_> =
        roots.flat_map(|root| ["lib64", "lib", &multiarch].map(|lib| root.join(lib))).collect();
    // An empty entry would mean the working directory.
    folders.extend(search_path("LD_LIBRARY_PATH").into_iter().filter(|path| path.is_absolute()));
    folders
}

fn wheels() -> Vec<PathBuf> {
    let listing = Command::new("python3")
        .args(["-c", "import sys; print(*sys.path, sep='\\n')"])
        .stdin(Stdio::null())
        .output();
    let listing = listing.map(|output| output.stdout).unwrap_or_default();
    let listing = String::from_utf8_lossy(&listing);
    let sites = listing.lines().map(Path::new).filter(|site| site.is_absolute());
    sites.map(|site| site.join(IN_WHEEL)).collect()
}
