//! Ops whose subgraphs are written out in place: once for each trip or tensor, or just once.

use graphshot_ir::{Composite, DType};

use super::sequences::MAX_LENGTH;
use super::{MAX_NODES, Scope, Slot, Walk, is_unknown};
use crate::onnx::error::{Lowered, invalid, require, unsupported};
use crate::onnx::ops::attention;
use crate::onnx::proto;
use crate::onnx::site::Site;
use crate::onnx::val::Val;

/// None at all means that a problem in a body has left them unknown.
type Results<'m> = Lowered<Vec<Slot<'m>>>;

impl<'m> Walk<'m> {
    /// A second try at a Loop that could not be a region: its body may need its trip at compile time,
    /// or change shapes. If it works, the first try's problems, from `before` on, are dropped.
    pub(super) fn unroll_instead(
        &mut self,
        scope: &mut Scope<'m>,
        s: Site,
        body: &'m proto::Graph,
        starts: &[Slot<'m>],
        before: usize,
    ) -> Option<Vec<Slot<'m>>> {
        let known = self.problems.len();
        let results = self.unroll(scope, s, body, starts).ok().filter(|all| !all.is_empty());
        // The model's size is reported only once.
        if self.visited <= MAX_NODES {
            self.problems.truncate(if results.is_some() { before } else { known });
        }
        results
    }

    /// Writes out each trip of a Loop, so that shapes and sequences may change from one to the next.
    pub(super) fn unroll(
        &mut self,
        scope: &mut Scope<'m>,
        s: Site,
        body: &'m proto::Graph,
        starts: &[Slot<'m>],
    ) -> Results<'m> {
        let known = |x: Val| match x.is_constant() {
            true => Ok(x.reshape(&[])?.evaluate()?.to_f64()[0]),
            false => Err(unsupported!(
                "it carries a sequence, and its trips depend on the data. Carry a tensor instead"
            )),
        };
        let count = s.optional(0).map_or(Ok(f64::INFINITY), known)?;
        let too_long = || unsupported!("it carries a sequence for over {MAX_LENGTH} trips");
        if s.optional(1).is_none() && count > MAX_LENGTH as f64 {
            return Err(too_long());
        }
        let always = s.builder.scalar(DType::Bool, 1.0);
        let (mut test, mut carried) = (s.optional(1).unwrap_or(always), starts.to_vec());
        let extra = body.outputs.len().checked_sub(starts.len() + 1);
        let extra =
            extra.ok_or(invalid!("its body must give a condition and each carried value"))?;
        let (mut stacks, mut trip) = (vec![Vec::new(); extra], 0);
        while (trip as f64) < count && known(test)? != 0.0 {
            if trip == MAX_LENGTH {
                return Err(too_long());
            }
            let given = [s.builder.scalar(DType::I64, trip as f64), always];
            let inputs = [&given.map(|x| Slot::Ready(x.value))[..], &carried].concat();
            let outputs = self.inline(scope, body, &inputs)?;
            if is_unknown(&outputs) {
                return Ok(Vec::new());
            }
            if s.optional(1).is_some() {
                test = outputs[0].tensor(s.builder)?;
            }
            carried = outputs[1..=starts.len()].to_vec();
            for (stack, slice) in stacks.iter_mut().zip(&outputs[starts.len() + 1..]) {
                stack.push(slice.tensor(s.builder)?);
            }
            trip += 1;
        }
        for stack in stacks {
            let (first, rest) = stack
                .split_first()
                .ok_or(unsupported!("it takes no trips, so its scan outputs have no shape"))?;
            require!(rest.iter().all(|x| x.ty() == first.ty()), "a scan output changes its shape");
            carried.push(Slot::Ready(first.composite(Composite::Stack { axis: 0 }, rest)?.value));
        }
        Ok(carried)
    }

    pub(super) fn map_sequence(
        &mut self,
        scope: &mut Scope<'m>,
        body: &'m proto::Graph,
        inputs: &[Slot<'m>],
    ) -> Results<'m> {
        let lengths = Vec::from_iter(inputs.iter().map(|&slot| self.items(slot).map(<[_]>::len)));
        let length = lengths.first().copied().flatten();
        let length = length.ok_or(invalid!("its first input must be a sequence"))?;
        require!(lengths.iter().flatten().all(|&n| n == length), "its sequences differ in length");
        let mut results = vec![Vec::new(); body.outputs.len()];
        for at in 0..length {
            let item = |&slot| self.items(slot).map_or(slot, |items| Slot::Ready(items[at]));
            let outputs = self.inline(scope, body, &Vec::from_iter(inputs.iter().map(item)))?;
            if is_unknown(&outputs) {
                return Ok(Vec::new());
            }
            for (result, output) in results.iter_mut().zip(outputs) {
                result.push(output.tensor(self.builder)?);
            }
        }
        results.iter().map(|items| self.sequence(items)).collect()
    }

    /// `changes` has the subgraphs for the scores, and for the probabilities.
    pub(super) fn flex_attention(
        &mut self,
        scope: &mut Scope<'m>,
        s: Site,
        changes: [Option<&'m proto::Graph>; 2],
    ) -> Results<'m> {
        let queries = s.input(0)?;
        let dtype = s.dtype("softmax_precision")?.unwrap_or(queries.dtype().arithmetic());
        let mut x = attention::scores(queries, s.input(1)?, s.optional_float("scale")?)?;
        x = x.cast(dtype)?;
        for (stage, change) in changes.into_iter().enumerate() {
            if stage == 1 {
                x = x.composite(Composite::Softmax { axis: 3 }, &[])?;
            }
            let Some(change) = change else { continue };
            let changed = match self.inline(scope, change, &[Slot::Ready(x.value)])?[..] {
                [Slot::Unknown] => return Ok(Vec::new()),
                [changed] => changed.tensor(s.builder)?,
                _ => return Err(invalid!("each of its subgraphs must give one tensor")),
            };
            require!(changed.ty() == x.ty(), "a subgraph turns {} to {}", x.ty(), changed.ty());
            x = changed;
        }
        Ok(vec![Slot::Ready(attention::mix(x, s.input(2)?)?.cast(queries.dtype())?.value)])
    }
}
