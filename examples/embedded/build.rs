use std::env;
use std::path::Path;

use graphshot_compiler::{Model, Options, Precision};

fn compile() -> Result<(), Box<dyn std::error::Error>> {
    // The default architectures run on Ampere and every later GPU.
    let options = Options::new().dim("N", &[1]).precision(Precision::F16);
    let plan = Model::load("model.gsir", &options)?.compile()?;
    Ok(plan.save(Path::new(&env::var("OUT_DIR")?).join("model.shot"))?)
}

fn main() {
    println!("cargo::rerun-if-changed=model.gsir");
    if let Err(error) = compile() {
        error.to_string().lines().for_each(|line| println!("cargo::error={line}"));
    }
}
