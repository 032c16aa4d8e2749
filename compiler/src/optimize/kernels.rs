//! Sets users' kernels apart from the ops around them.
//!
//! Such a kernel takes dense, row-major tensors. With a view on either side, those are values that no
//! other op reads, so no product can want them in another layout, and no concatenation can hold them.

use std::collections::HashMap;

use graphshot_ir::{Graph, Op, Value};

use crate::Error;
use crate::analysis::user_kernel;
use crate::graphs::{self, prune};
use crate::machine::Machine;

pub fn set_apart(old: Graph, machine: &Machine) -> Result<Graph, Error> {
    let mut kernels = old.values().filter_map(|value| user_kernel(&old, value)).peekable();
    if kernels.peek().is_none() {
        return Ok(old);
    }
    if let Some(kernel) = kernels.find(|kernel| kernel.shared_bytes > machine.block_shared_bytes) {
        return Err(Error::input(format!(
            "the kernel `{}` asks for {} bytes of shared memory, and a block for {} has {}; \
             `--gpu` may allow more",
            kernel.name, kernel.shared_bytes, machine.arch, machine.block_shared_bytes
        )));
    }
    // For a value, the same elements as a kernel takes them.
    let mut dense = HashMap::<Value, Value>::new();
    let view = |g: &mut Graph, x: Value| g.add(Op::Reshape { shape: g.shape(x).into() }, &[x]);
    let mut new = graphs::translate(&old, |new, node, operands| {
        if !matches!(node.op, Op::Kernel { .. }) {
            return graphs::copy_node(new, node, operands);
        }
        for &operand in operands {
            if new.producer(operand).is_some() && !dense.contains_key(&operand) {
                dense.insert(operand, view(new, operand)?);
            }
        }
        let operands = Vec::from_iter(operands.iter().map(|x| *dense.get(x).unwrap_or(x)));
        let result = new.add(node.op.clone(), &operands)?;
        let for_others = view(new, result)?;
        dense.insert(for_others, result);
        Ok(vec![for_others])
    });
    // An output is dense too, so a kernel can write it.
    for output in 0..new.outputs().len() {
        let result = dense.get(&new.outputs()[output].value);
        if let Some(&result) = result.filter(|&&result| user_kernel(&new, result).is_some()) {
            new.replace_output(output, result);
        }
    }
    Ok(prune(&new))
}
