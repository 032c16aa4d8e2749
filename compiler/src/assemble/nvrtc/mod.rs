//! Turning CUDA source into machine code with NVRTC, which needs no GPU.

mod cache;
mod library;
mod locate;
mod setup;

use std::path::PathBuf;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use graphshot_runtime::format::Module;

use cache::Cache;
pub use cache::cache_folder;
use library::{Compiled, Nvrtc};
pub use locate::prefer_packages_in;
pub use setup::{Pin, setup};

/// NVRTC recurses on the depth of an expression.
const STACK_BYTES: usize = 256 << 20;

static OBSERVER: OnceLock<fn(usize, usize)> = OnceLock::new();

/// One kernel to compile.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Job<'a> {
    /// `sm_90a`, `sm_80` and so on.
    pub target: &'a str,
    /// The name of the source's `extern "C"` kernel.
    pub entry: &'a str,
    pub source: &'a str,
    /// Whether the module also carries PTX, for GPUs newer than its target.
    pub keep_ptx: bool,
}

#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum NvrtcError {
    #[error(
        "NVRTC, NVIDIA's CUDA compiler library, was not found{detail}. Run `graphshot setup` to \
         fetch it (90 MB), or set GRAPHSHOT_NVRTC to a folder that holds libnvrtc.so.13 or .12"
    )]
    Missing { detail: String },
    #[error(
        "GRAPHSHOT_NVRTC is set, but {why}. Set it to a folder that holds libnvrtc.so.13 or .12, or unset \
         it and run `graphshot setup`"
    )]
    WrongFolder { why: String },
    #[error(
        "NVRTC {}.{} does not know {target}. Run `graphshot setup` for a newer one, or compile for \
         `--arch sm_90`, whose PTX runs there",
        version.0, version.1
    )]
    UnknownTarget { version: (u32, u32), target: String },
    #[error("NVRTC could not be fetched: {why}")]
    Setup { why: String },
    #[error("cannot start the threads that compile kernels: {why}")]
    Threads { why: String },
    #[error(
        "NVRTC rejected the kernel {entry} for {target}. This is a bug in graphshot; `--emit cuda` \
         prints the source.\n{log}"
    )]
    Rejected { entry: String, target: String, log: String },
}

impl From<NvrtcError> for crate::Error {
    fn from(error: NvrtcError) -> Self {
        Self::new(&error, error.is_environment())
    }
}

impl NvrtcError {
    /// Whether the machine lacks something.
    pub fn is_environment(&self) -> bool {
        !matches!(self, Self::Rejected { .. })
    }
}

/// The NVRTC that this process uses.
#[derive(Clone, Debug)]
pub struct Installation {
    pub folder: PathBuf,
    /// As (major, minor).
    pub version: (u32, u32),
}

impl Installation {
    /// Whether this machine's driver, if it has one, loads its machine code.
    pub fn suits_driver(&self) -> bool {
        locate::suits_driver(self.version.0)
    }
}

/// What a kernel takes of the GPU, as its assembler reports.
#[doc(hidden)]
#[derive(Clone, Debug)]
pub struct KernelReport {
    pub ptx: String,
    pub registers: u32,
    /// Bytes of registers that each thread stores to local memory.
    pub spill_bytes: u32,
    /// Each thread's local memory: its spills, and arrays that could not stay in registers.
    pub stack_bytes: u32,
    /// Warnings, and the assembler's notes.
    pub log: String,
}

/// Looks for NVRTC anew, and so sees what [`setup`] has fetched.
pub fn installation() -> Result<Installation, NvrtcError> {
    locate::find().map(|nvrtc| Installation { folder: nvrtc.folder, version: nvrtc.version })
}

/// Has `observer` told, after each kernel, how many of its batch are done and how many there are.
pub fn observe(observer: fn(usize, usize)) {
    OBSERVER.get_or_init(|| observer);
}

/// One module for each job, in order. The same jobs and NVRTC give the same bytes.
pub fn compile_all(jobs: &[Job]) -> Result<Vec<Module>, NvrtcError> {
    if jobs.is_empty() {
        return Ok(Vec::new());
    }
    let cuda = nvrtc()?.version.0;
    compile_each(jobs, |job, Compiled { cubin, ptx, .. }| {
        let (target, entry) = (job.target.into(), job.entry.into());
        Module { target, entry, cubin, ptx: job.keep_ptx.then_some(ptx), cuda }
    })
}

#[doc(hidden)]
pub fn inspect_kernel(job: &Job) -> Result<KernelReport, NvrtcError> {
    let Compiled { ptx, log, .. } = compile_each(&[*job], |_, all| all)?.remove(0);
    // The assembler prints such figures for the kernel, and for each function that it calls.
    let largest = |unit: &str| {
        let figure = |(at, _)| log[..at].split_whitespace().next_back()?.parse::<u32>().ok();
        log.match_indices(unit).filter_map(figure).max().unwrap_or(0)
    };
    Ok(KernelReport {
        registers: largest(" registers"),
        spill_bytes: largest(" bytes spill stores"),
        stack_bytes: largest(" bytes stack frame"),
        ptx,
        log,
    })
}

/// What `keep` takes of each kernel. The rest is freed at once, since a family has hundreds.
fn compile_each<T: Send + Sync>(
    jobs: &[Job],
    keep: impl Fn(&Job, Compiled) -> T + Sync,
) -> Result<Vec<T>, NvrtcError> {
    let nvrtc = nvrtc()?;
    let cache = cache_folder().map(|folder| Cache::new(&folder));
    let (next, done) = (AtomicUsize::new(0), AtomicUsize::new(0));
    let results = Vec::from_iter(jobs.iter().map(|_| OnceLock::new()));
    let work = || {
        while let place = next.fetch_add(1, Ordering::Relaxed)
            && place < jobs.len()
        {
            let job = &jobs[place];
            results[place].get_or_init(|| Ok(keep(job, compile(nvrtc, cache.as_ref(), job)?)));
            let done = done.fetch_add(1, Ordering::Relaxed) + 1;
            OBSERVER.get().inspect(|tell| tell(done, jobs.len()));
        }
    };
    // Not a rayon pool: a caller on another pool would take up more models while it waited for this
    // one, each on top of the last, until its stack overflowed.
    thread::scope(|scope| {
        let start =
            |_| thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work).map(drop);
        (0..rayon::current_num_threads().min(jobs.len())).try_for_each(start)
    })
    .map_err(|error| NvrtcError::Threads { why: error.to_string() })?;
    // All of them finish first, so that the error reported does not depend on timing.
    results.into_iter().map(|result| result.into_inner().expect("every job was taken")).collect()
}

fn compile(nvrtc: &Nvrtc, cache: Option<&Cache>, job: &Job) -> Result<Compiled, NvrtcError> {
    let architecture = format!("--gpu-architecture={}", job.target);
    // `--minimal` leaves out the headers for textures and the CUDA runtime, which are slow to parse.
    let mut options = vec![&architecture, "--std=c++17", "--minimal"];
    if nvrtc.version.0 >= 13 {
        // NVRTC's own cache starts the driver, and drops the assembler's report.
        options.extend(["--no-cache", "--frandom-seed=0"]);
    }
    options.push("--ptxas-options=--verbose");
    let key = cache::key(&[&nvrtc.identity, &options.join(" "), job.source]);
    let rejected = |log: String| {
        let (entry, target) = (job.entry.into(), job.target.into());
        match log.contains("invalid value for --gpu-architecture") {
            true => NvrtcError::UnknownTarget { version: nvrtc.version, target },
            false => NvrtcError::Rejected { entry, target, log },
        }
    };
    let compiled = match cache.and_then(|cache| cache.get(key)) {
        Some(compiled) => compiled,
        None => {
            let compiled = nvrtc.compile(job.source, &options).map_err(rejected)?;
            cache.inspect(|cache| cache.put(key, &compiled));
            compiled
        }
    };
    if !compiled.ptx.contains(&format!(".entry {}(", job.entry)) {
        return Err(rejected("the source has no `extern \"C\"` kernel of that name".into()));
    }
    Ok(compiled)
}

/// Only success is remembered, since `setup` may follow a failure.
fn nvrtc() -> Result<&'static Nvrtc, NvrtcError> {
    static LOADED: OnceLock<Nvrtc> = OnceLock::new();
    match LOADED.get() {
        Some(nvrtc) => Ok(nvrtc),
        None => locate::find().map(|found| LOADED.get_or_init(|| found)),
    }
}
