//! Classifies a photo with ResNet-18: on the GPU if there is one, and else on the interpreter.
//!
//!     cargo run --release --features photos --example classify -- tests/data/chelsea.png

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::{env, fs};

use clap::Parser;
use graphshot::{Arch, Device, Engine, Model, Options, Precision, Tensor};
use graphshot_compiler::nvrtc::cache_folder;
use graphshot_ir::{Bindings, files, interpret, text};
use image::imageops::FilterType;
use image::{DynamicImage, ImageDecoder, ImageReader};

const PROGRAM: &str = include_str!("resnet18.gsir");
const WEIGHTS: (&str, &str) = ("timm/resnet18.a1_in1k", "model.safetensors");
/// timm's repository does not name ImageNet's classes, and this one does.
const CLASS_NAMES: (&str, &str) = ("microsoft/resnet-50", "config.json");

// How the model's training prepared its photos.
const SIDE: u32 = 224;
const CROP: f64 = 0.95;
const MEAN: [f32; 3] = [0.485, 0.456, 0.406];
const DEVIATION: [f32; 3] = [0.229, 0.224, 0.225];

type Fallible<T> = Result<T, Box<dyn Error>>;

/// Classifies a photo with timm/resnet18.a1_in1k, which it fetches from the model hub once (47 MB).
#[derive(Parser)]
struct Arguments {
    /// A PNG or JPEG file
    photo: PathBuf,
    /// Use this copy of the model's model.safetensors, and fetch nothing
    #[arg(long, value_name = "FILE")]
    weights: Option<PathBuf>,
    /// f32, tf32, f16 or bf16
    #[arg(long, default_value = "f16")]
    precision: Precision,
}

fn main() -> ExitCode {
    let Err(error) = classify(Arguments::parse()) else { return ExitCode::SUCCESS };
    eprintln!("error: {}", error.to_string().trim_start_matches("error: "));
    ExitCode::FAILURE
}

fn classify(Arguments { photo, weights, precision }: Arguments) -> Fallible<()> {
    let image = read_photo(&photo).map_err(|why| format!("{}: {why}", photo.display()))?;
    let (weights, names) = match weights {
        Some(weights) => (weights, None),
        None => (fetch(WEIGHTS)?, class_names().inspect_err(|why| eprintln!("note: {why}")).ok()),
    };
    let logits = infer(&weights, precision, image)?.to_f64();

    let mut classes: Vec<_> = (0..logits.len()).collect();
    classes.sort_by(|&a, &b| logits[b].total_cmp(&logits[a]));
    let odds = |class: usize| (logits[class] - logits[classes[0]]).exp();
    let total: f64 = classes.iter().map(|&class| odds(class)).sum();
    for &class in classes.iter().take(5) {
        let name = names.as_ref().and_then(|names| names[class.to_string()].as_str());
        let line = format!("{:5.1}%  class {class:<3}  ", 100.0 * odds(class) / total);
        println!("{}", (line + name.unwrap_or_default()).trim_end());
    }
    Ok(())
}

fn infer(weights: &Path, precision: Precision, image: Tensor) -> Fallible<Tensor> {
    let tensors = files::read(weights)?;
    let batch = Bindings { dims: [("N".into(), 1)].into(), ..Bindings::default() };
    let read_weights = |_: &Path| Ok(tensors.clone());
    let graph = text::parse_with(PROGRAM, "resnet18.gsir".as_ref(), &batch, &read_weights)
        .map_err(|why| format!("{} does not hold ResNet-18's weights\n{why}", weights.display()))?;
    let options = Options::new().precision(precision);

    let gpu = match Device::new(0) {
        Ok(gpu) => gpu,
        Err(why) => {
            eprintln!("note: running on the CPU's interpreter, since {why}");
            let model = Model::from_graph(graph, &options)?;
            return Ok(interpret::run(&model.rounded()?[0], &[image])?.remove(0));
        }
    };
    eprintln!("running on {} in {precision}", gpu.name());
    let (major, minor) = gpu.capability();
    let arch = Arch::for_capability(major, minor).ok_or("this GPU is too old for graphshot")?;
    let plan = Model::from_graph(graph, &options.targets(&[arch]))?.compile()?;
    let mut session = Engine::new(&plan, gpu)?.session()?;
    session.set_tensor("image", &image)?;
    session.run()?;
    Ok(session.output_tensor("logits")?)
}

/// The photo's upright centre, scaled and normalised, as f32[1, 3, 224, 224].
fn read_photo(path: &Path) -> Fallible<Tensor> {
    let mut decoder = ImageReader::open(path)?.with_guessed_format()?.into_decoder()?;
    let orientation = decoder.orientation()?;
    let mut photo = DynamicImage::from_decoder(decoder)?;
    photo.apply_orientation(orientation);

    let (width, height) = (photo.width(), photo.height());
    let side = (f64::from(width.min(height)) * CROP).ceil() as u32;
    let centre = photo.crop_imm((width - side) / 2, (height - side) / 2, side, side);
    let pixels = &centre.resize_exact(SIDE, SIDE, FilterType::CatmullRom).into_rgb32f();
    let plane = |c: usize| pixels.pixels().map(move |pixel| (pixel[c] - MEAN[c]) / DEVIATION[c]);
    Ok(Tensor::new(&[1, 3, SIDE as usize, SIDE as usize], (0..3).flat_map(plane).collect())?)
}

fn class_names() -> Fallible<serde_json::Value> {
    let config: serde_json::Value = serde_json::from_slice(&fs::read(fetch(CLASS_NAMES)?)?)?;
    Ok(config["id2label"].clone())
}

/// Downloads a file into the cache, unless it is there. With curl, the user's proxy and certificate
/// settings apply.
fn fetch((repository, file): (&str, &str)) -> Fallible<PathBuf> {
    let cache = cache_folder().ok_or("there is no home folder; set GRAPHSHOT_CACHE to a folder")?;
    let folder = cache.join("models").join(repository);
    let path = folder.join(file);
    if path.exists() {
        return Ok(path);
    }
    let hub = env::var("HF_ENDPOINT").unwrap_or_else(|_| "https://huggingface.co".into());
    let address = format!("{}/{repository}/resolve/main/{file}", hub.trim_end_matches('/'));
    eprintln!("fetching {address} to {}", path.display());

    fs::create_dir_all(&folder).map_err(|why| format!("{}: {why}", folder.display()))?;
    let draft = tempfile::NamedTempFile::new_in(&folder)?;
    let mut curl = Command::new("curl");
    curl.args(["--fail", "--location", "--silent", "--show-error", "--url", &address, "--output"]);
    let advice = "fetch the weights yourself, and give them with --weights";
    match curl.arg(draft.path()).status() {
        Ok(status) if status.success() => draft.persist(&path)?,
        Ok(_) => {
            return Err(format!("cannot fetch {address}; check the network, or {advice}").into());
        }
        Err(why) => return Err(format!("cannot run curl ({why}); install it, or {advice}").into()),
    };
    Ok(path)
}
