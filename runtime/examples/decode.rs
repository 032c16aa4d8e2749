//! State, a scalar and a family of shapes: a prompt of 16 tokens, and then one token at a time.
//!
//!     graphshot compile examples/decode.gsir --dim T=1,16 -o decode.shot
//!     cargo run --release -p graphshot-runtime --example decode -- decode.shot

use std::error::Error;

use graphshot_runtime::{Device, Engine, Plan};

const WIDTH: usize = 64;

fn main() -> Result<(), Box<dyn Error>> {
    let plan = Plan::load(std::env::args_os().nth(1).ok_or("usage: decode PLAN.shot")?)?;
    let mut session = Engine::new(&plan, Device::new(0)?)?.session()?;

    for conversation in 1..=2 {
        session.reset_state()?;
        let mut tokens: Vec<_> =
            (0..16 * WIDTH).map(|i| ((i * conversation) as f32).sin()).collect();
        let mut at = 0;
        while at < 100 {
            session.set_input("tokens", &tokens)?;
            session.set_input("at", &[at as i64])?;
            session.run()?;
            at += tokens.len() / WIDTH;
            tokens = session.output::<f32>("attended")?[tokens.len() - WIDTH..].to_vec();
        }
        let keys = session.state("keys")?.to_f64();
        let rows = keys.chunks(WIDTH).filter(|row| row.iter().any(|&key| key != 0.0)).count();
        println!("conversation {conversation}: {rows} keys, and last {:?}", &tokens[..2]);
    }
    Ok(())
}
