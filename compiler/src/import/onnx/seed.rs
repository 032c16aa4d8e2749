//! The input that a model gains if it draws random numbers, and the streams that its nodes take.

use graphshot_ir::{Composite, DType, Distribution, Tensor, TensorType, Value};

use super::error::{Lowered, unsupported};
use super::val::{GraphBuilder, Val};

pub const SEED: &str = "random_seed";
/// The output that a state of the seed takes its next value from.
pub const NEXT_SEED: &str = "next_random_seed";

#[derive(Default)]
pub struct Streams {
    /// None if the model has a tensor of its own by that name.
    pub seed: Option<Value>,
    pub taken: u32,
    /// The trip of each loop around the node that is being imported.
    pub trips: Vec<Value>,
}

impl GraphBuilder {
    /// The seed, and a stream that no other node or trip has. `salt` changes the stream.
    pub fn next_stream(&self, salt: u32) -> Lowered<(Val<'_>, Val<'_>)> {
        let mut streams = self.streams.borrow_mut();
        let clash = || unsupported!("the model's own {SEED} hides the seed. Rename that tensor");
        let seed = streams.seed.ok_or_else(clash)?;
        streams.taken += 1;
        let number = (u64::from(salt) << 32 | u64::from(streams.taken)) as i64;
        let mut stream = self.constant(Tensor::scalar(number));
        for &trip in &streams.trips {
            let (kind, ty) = (Distribution::Bits, TensorType::new(DType::I64, []));
            stream = stream.composite(Composite::Draw { kind, ty }, &[self.val(trip)])?;
        }
        Ok((self.val(seed), stream))
    }
}
