//! Compiles the runner, and kernels for it to load.

use std::collections::HashMap;
use std::fmt::Write;
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use graphshot_compiler::{CLUSTER_PRIMITIVES, DEVICE_PRELUDE, MATH_PRELUDE, WARP_PRIMITIVES};
use rayon::prelude::*;
use tempfile::TempDir;

const SHIM: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/host");
const SCRATCH: &str = env!("CARGO_TARGET_TMPDIR");
const RUNNER_SOURCES: [&str; 5] =
    ["main.cpp", "memory.cpp", "threads.cpp", "halves.cpp", "matrices.cpp"];
const RUNNER_HEADERS: [&str; 2] = ["runner.h", "shim.h"];
/// The texts that only a GPU can run, each with the line that takes its place.
const STAND_INS: [(&str, &str); 3] = [
    (WARP_PRIMITIVES, "#include \"warp.h\""),
    (CLUSTER_PRIMITIVES, "#include \"cluster.h\""),
    (
        "extern __shared__ __align__(16) char block_memory[];\n",
        "#define block_memory shim::block_memory()",
    ),
];
/// Enough to hide the cost of starting the compiler, and few enough to keep every core busy.
const KERNELS_IN_A_LIBRARY: usize = 64;
const UNDEFINED_BEHAVIOUR: &str =
    "-fsanitize=alignment,bounds,integer-divide-by-zero,shift-exponent,signed-integer-overflow";

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Kernel<'a> {
    pub text: &'a str,
    pub entry: &'a str,
    pub arguments: usize,
    /// Whether it has so much to do that optimizing it saves time.
    pub heavy: bool,
}

/// Where the runner finds a kernel.
pub struct Symbol {
    pub library: PathBuf,
    pub name: String,
}

/// Compiled kernels, or for each one that does not compile, the reason.
pub struct Libraries<'a> {
    pub symbols: HashMap<Kernel<'a>, Result<Symbol, String>>,
    _directory: TempDir,
}

impl<'a> Libraries<'a> {
    pub fn compile(kernels: impl IntoIterator<Item = Kernel<'a>>) -> Self {
        let mut kernels = Vec::from_iter(kernels);
        kernels.sort_by_key(|kernel| (kernel.heavy, hash(kernel)));
        kernels.dedup();
        let directory = TempDir::new_in(SCRATCH).unwrap();
        let alike = kernels.chunk_by(|a, b| a.heavy == b.heavy);
        let batches = Vec::from_iter(alike.flat_map(|alike| alike.chunks(KERNELS_IN_A_LIBRARY)));
        let symbols = batches.par_iter().flat_map(|batch| compile_batch(batch, directory.path()));
        Self { symbols: symbols.collect(), _directory: directory }
    }
}

/// A batch that does not compile is halved, until only the kernels at fault fail.
fn compile_batch<'a>(
    batch: &[Kernel<'a>],
    directory: &Path,
) -> Vec<(Kernel<'a>, Result<Symbol, String>)> {
    match (compile_library(batch, directory), batch) {
        (Ok(library), _) => {
            let symbol = |i| Symbol { library: library.clone(), name: format!("launch_{i}") };
            batch.iter().enumerate().map(|(i, &kernel)| (kernel, Ok(symbol(i)))).collect()
        }
        (Err(log), &[kernel]) => vec![(kernel, Err(format!("{log}\nin\n{}", body(&kernel))))],
        (Err(_), _) => {
            let halves = batch.chunks(batch.len().div_ceil(2));
            halves.flat_map(|half| compile_batch(half, directory)).collect()
        }
    }
}

fn compile_library(batch: &[Kernel], directory: &Path) -> Result<PathBuf, String> {
    let stem = directory.join(format!("{:016x}", hash(&batch)));
    let [source, object, library] = ["cpp", "o", "so"].map(|kind| stem.with_extension(kind));
    fs::write(&source, translation_unit(batch)).unwrap();
    gxx(|command| {
        command.args(["-c", "-fPIC", "-fvisibility=hidden", "-w", "-I", SHIM]);
        command.args([if batch[0].heavy { "-O1" } else { "-O0" }, "-ffp-contract=off"]);
        command.args(["-fno-strict-aliasing", "-fno-exceptions", "-fno-sanitize-recover"]);
        command.args(["-fsanitize=thread", "--param=tsan-instrument-func-entry-exit=0"]);
        command.arg(UNDEFINED_BEHAVIOUR).arg(&source).arg("-o").arg(&object)
    })?;
    gxx(|command| command.arg("-shared").arg(&object).arg("-o").arg(&library))?;
    Ok(library)
}

/// What follows the preludes, which a library needs only once.
fn body<'a>(kernel: &Kernel<'a>) -> &'a str {
    let rest = kernel.text.strip_prefix(DEVICE_PRELUDE).map(str::trim_start);
    let body = rest.and_then(|rest| rest.strip_prefix(MATH_PRELUDE));
    body.expect("every source starts with the preludes")
}

/// Each kernel in a namespace of its own, with a function that unpacks its arguments.
fn translation_unit(batch: &[Kernel]) -> String {
    let mut unit = String::from(
        r#"#include "builtins.h"
#include "host.h"
#define EXPORT extern "C" __attribute__((visibility("default")))
// The linker puts static variables between these.
extern "C" __attribute__((visibility("hidden"))) char __bss_start[], _end[];
EXPORT char* const shared_memory_bounds[] = {__bss_start, _end};
"#,
    ) + MATH_PRELUDE;
    for (i, kernel) in batch.iter().enumerate() {
        let (entry, body) = (kernel.entry, body(kernel).replace(r#"extern "C" "#, ""));
        let line = kernel.text.lines().count() - body.lines().count() + 1;
        let body = STAND_INS.iter().fold(body, |body, (text, line)| {
            body.replace(text, &format!("{line}{}", "\n".repeat(text.lines().count())))
        });
        let arguments = Vec::from_iter((0..kernel.arguments).map(|n| format!("a[{n}]"))).join(", ");
        writeln!(
            unit,
            r#"namespace kernel_{i} {{
#line {line} "{entry}.cu"
{body}
}}
EXPORT void launch_{i}(const shim::Pointer* a) {{ kernel_{i}::{entry}({arguments}); }}"#
        )
        .unwrap();
        for definition in body.lines().filter_map(|line| line.strip_prefix("#define ")) {
            writeln!(unit, "#undef {}", definition.split([' ', '(']).next().unwrap()).unwrap();
        }
    }
    unit
}

/// The program that loads kernels and runs a job. It is built once, for all test binaries.
pub static RUNNER: LazyLock<PathBuf> = LazyLock::new(|| {
    let files = RUNNER_SOURCES.iter().chain(&RUNNER_HEADERS);
    let contents = Vec::from_iter(files.map(|name| fs::read(Path::new(SHIM).join(name)).unwrap()));
    let runner = Path::new(SCRATCH).join(format!("host-runner-{:016x}", hash(&contents)));
    if !runner.exists() {
        let directory = TempDir::new_in(SCRATCH).unwrap();
        let fresh = directory.path().join("runner");
        let built = gxx(|command| {
            // A fortified longjmp refuses to switch stacks.
            command.args([
                "-O2",
                "-Wall",
                "-U_FORTIFY_SOURCE",
                "-fcf-protection=none",
                "-rdynamic",
            ]);
            command.current_dir(SHIM).args(RUNNER_SOURCES).arg("-o").arg(&fresh);
            command.args(["-ldl", "-Wl,--no-as-needed", "-lubsan"])
        });
        built.unwrap_or_else(|log| panic!("the host runner does not compile:\n{log}"));
        fs::rename(fresh, &runner).unwrap();
    }
    runner
});

fn gxx(arguments: impl FnOnce(&mut Command) -> &mut Command) -> Result<(), String> {
    let output = arguments(Command::new("g++").arg("-std=c++17")).output();
    let output = output.expect("running kernels on the host needs g++ 11 or newer");
    if output.status.success() {
        Ok(())
    } else {
        Err(String::from_utf8_lossy(&output.stderr).into())
    }
}

fn hash(value: &impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
