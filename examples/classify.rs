//! Classifies a photo with ResNet-18: on the GPU if there is one, and else on the interpreter.
//!
//!     cargo run --release --features photos --example classify -- tests/data/chelsea.png

mod support;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Parser;
use graphshot::{Model, Options, Precision, Tensor};
use graphshot_ir::{Bindings, files, text};
use image::imageops::FilterType;
use image::{DynamicImage, ImageDecoder, ImageReader};

use support::{Fallible, exit_code, fetch, run_once};

const PROGRAM: &str = include_str!("resnet18.gsir");
const WEIGHTS: (&str, &str) = ("timm/resnet18.a1_in1k", "model.safetensors");
/// timm's repository does not name ImageNet's classes, and this one does.
const CLASS_NAMES: (&str, &str) = ("microsoft/resnet-50", "config.json");
const BY_HAND: &str = "fetch the weights yourself, and give them with --weights";

// How the model's training prepared its photos.
const SIDE: u32 = 224;
const CROP: f64 = 0.95;
const MEAN: [f32; 3] = [0.485, 0.456, 0.406];
const DEVIATION: [f32; 3] = [0.229, 0.224, 0.225];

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
    exit_code(classify(Arguments::parse()))
}

fn classify(Arguments { photo, weights, precision }: Arguments) -> Fallible<()> {
    let image = read_photo(&photo).map_err(|why| format!("{}: {why}", photo.display()))?;
    let (weights, names) = match weights {
        Some(weights) => (weights, None),
        None => (
            fetch(WEIGHTS, BY_HAND)?,
            class_names().inspect_err(|why| eprintln!("note: {why}")).ok(),
        ),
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
    let graph = text::parse_with(
        PROGRAM,
        "resnet18.gsir".as_ref(),
        &batch,
        &read_weights,
        &text::no_models,
    )
    .map_err(|why| format!("{} does not hold ResNet-18's weights\n{why}", weights.display()))?;
    let load = |options: Options| Model::from_graph(graph, &options);
    run_once(load, precision, &[("image", image)], "logits")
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
    let config: serde_json::Value =
        serde_json::from_slice(&fs::read(fetch(CLASS_NAMES, BY_HAND)?)?)?;
    Ok(config["id2label"].clone())
}
