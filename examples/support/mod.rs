//! What the examples with published models share: fetching them, and running them anywhere.

use std::error::Error;
use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::{env, fs};

use graphshot::{Arch, CompileError, Device, Engine, Model, Options, Precision, Tensor};
use graphshot_compiler::nvrtc::cache_folder;
use graphshot_ir::interpret;

pub type Fallible<T> = Result<T, Box<dyn Error>>;

pub fn exit_code(result: Fallible<()>) -> ExitCode {
    let Err(error) = result else { return ExitCode::SUCCESS };
    eprintln!("error: {}", error.to_string().trim_start_matches("error: "));
    ExitCode::FAILURE
}

/// Runs the model that `load` makes: on the GPU if there is one, and else on the interpreter.
pub fn run_once(
    load: impl FnOnce(Options) -> Result<Model, CompileError>,
    precision: Precision,
    inputs: &[(&str, Tensor)],
    output: &str,
) -> Fallible<Tensor> {
    let options = Options::new().precision(precision);
    let gpu = match Device::new(0) {
        Ok(gpu) => gpu,
        Err(why) => {
            eprintln!("note: running on the CPU's interpreter, since {why}");
            return interpreted(&load(options)?, inputs, output);
        }
    };
    eprintln!("running on {} in {precision}", gpu.name());
    let (major, minor) = gpu.capability();
    let arch = Arch::for_capability(major, minor).ok_or("this GPU is too old for graphshot")?;
    let plan = load(options.targets(&[arch]))?.compile()?;
    let mut session = Engine::new(&plan, gpu)?.session()?;
    for (name, tensor) in inputs {
        session.set_tensor(name, tensor)?;
    }
    session.run()?;
    Ok(session.output_tensor(output)?)
}

fn interpreted(model: &Model, inputs: &[(&str, Tensor)], output: &str) -> Fallible<Tensor> {
    let graph = model.rounded()?.remove(0);
    let in_order = graph.inputs().iter().map(|port| {
        let given = inputs.iter().find(|(name, _)| *name == port.name);
        given.map(|(_, tensor)| tensor.clone()).ok_or(format!("the model also takes {}", port.name))
    });
    let in_order: Vec<_> = in_order.collect::<Result<_, _>>()?;
    let place = graph.outputs().iter().position(|port| port.name == output);
    let place = place.ok_or(format!("the model has no output {output}"))?;
    Ok(interpret::run(&graph, &in_order)?.remove(place))
}

/// Downloads a file into the cache, unless it is there. With curl, the user's proxy and certificate
/// settings apply. `advice` says what to do without it.
pub fn fetch((repository, file): (&str, &str), advice: &str) -> Fallible<PathBuf> {
    let cache = cache_folder().ok_or("there is no home folder; set GRAPHSHOT_CACHE to a folder")?;
    let path = cache.join("models").join(repository).join(file);
    if path.exists() {
        return Ok(path);
    }
    let hub = env::var("HF_ENDPOINT").unwrap_or_else(|_| "https://huggingface.co".into());
    let address = format!("{}/{repository}/resolve/main/{file}", hub.trim_end_matches('/'));
    eprintln!("fetching {address} to {}", path.display());

    let folder = path.parent().unwrap_or(&cache);
    fs::create_dir_all(folder).map_err(|why| format!("{}: {why}", folder.display()))?;
    let draft = tempfile::NamedTempFile::new_in(folder)?;
    let mut curl = Command::new("curl");
    curl.args(["--fail", "--location", "--silent", "--show-error", "--url", &address, "--output"]);
    match curl.arg(draft.path()).status() {
        Ok(status) if status.success() => draft.persist(&path)?,
        Ok(_) => {
            return Err(format!("cannot fetch {address}; check the network, or {advice}").into());
        }
        Err(why) => return Err(format!("cannot run curl ({why}); install it, or {advice}").into()),
    };
    Ok(path)
}
