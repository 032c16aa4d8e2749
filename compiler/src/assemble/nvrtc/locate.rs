//! Finding NVRTC on this machine.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;

use graphshot_runtime::Device;

use super::NvrtcError;
use super::cache::{cache_folder, path_variable, user_cache_folder};
use super::library::{MAJORS, Nvrtc, file_in};
use super::setup::{Pin, in_wheel};

static HOST_PACKAGES: OnceLock<Vec<PathBuf>> = OnceLock::new();

/// For a Python that graphshot runs inside: the folders of its packages.
pub fn prefer_packages_in(folders: Vec<PathBuf>) {
    HOST_PACKAGES.get_or_init(|| folders);
}

/// Whether this machine's driver, if it has one, loads the cubins of such an NVRTC.
pub fn suits_driver(major: u32) -> bool {
    Device::driver_version().ok().is_none_or(|driver| major <= driver.0)
}

/// Tries GRAPHSHOT_NVRTC alone if it is set. Otherwise: the host Python's wheels, the cache,
/// toolkits, then the wheels of `python3`. A version that suits the driver comes first.
pub fn find() -> Result<Nvrtc, NvrtcError> {
    let mut majors = MAJORS;
    majors.sort_by_key(|&major| !suits_driver(major));
    if let Some(folder) = path_variable("GRAPHSHOT_NVRTC") {
        let present = majors.into_iter().find(|&major| file_in(&folder, major).exists());
        return Nvrtc::open(&folder, present.unwrap_or(majors[0]))
            .map_err(|why| NvrtcError::WrongFolder { why });
    }
    let mut refusals = Vec::new();
    for major in majors {
        let places = [host_wheels, fetched, |_| toolkits(), wheels];
        let folders = places.into_iter().flat_map(|list| list(major));
        for folder in folders.filter(|folder| file_in(folder, major).exists()) {
            match Nvrtc::open(&folder, major) {
                Ok(nvrtc) => return Ok(nvrtc),
                Err(why) => refusals.push(format!(" ({why})")),
            }
        }
    }
    Err(NvrtcError::Missing { detail: refusals.concat() })
}

fn host_wheels(major: u32) -> Vec<PathBuf> {
    let sites = HOST_PACKAGES.get().into_iter().flatten().filter(|site| site.is_absolute());
    sites.map(|site| site.join(in_wheel(major))).collect()
}

fn fetched(_major: u32) -> Vec<PathBuf> {
    let caches = [cache_folder(), user_cache_folder()].into_iter().flatten();
    let pins = || [Pin::for_driver()].into_iter().chain(&Pin::ALL);
    caches.flat_map(|cache| pins().map(move |pin| pin.folder(&cache))).collect()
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
        .chain(
            ["/usr/local/cuda", "/usr/local/cuda-13", "/usr/local/cuda-12", "/opt/cuda", "/usr"]
                .map(PathBuf::from),
        );
    let multiarch = format!("lib/{}-linux-gnu", env::consts::ARCH);
    let mut folders: Vec<_> =
        roots.flat_map(|root| ["lib64", "lib", &multiarch].map(|lib| root.join(lib))).collect();
    // An empty entry would mean the working directory.
    folders.extend(search_path("LD_LIBRARY_PATH").into_iter().filter(|path| path.is_absolute()));
    folders
}

fn wheels(major: u32) -> Vec<PathBuf> {
    let listing = Command::new("python3")
        .args(["-c", "import sys; print(*sys.path, sep='\\n')"])
        .stdin(Stdio::null())
        .output();
    let listing = listing.map(|output| output.stdout).unwrap_or_default();
    let listing = String::from_utf8_lossy(&listing);
    let sites = listing.lines().map(Path::new).filter(|site| site.is_absolute());
    sites.map(|site| site.join(in_wheel(major))).collect()
}
