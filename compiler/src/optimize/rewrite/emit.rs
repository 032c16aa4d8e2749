//! From the chosen terms back to a graph.

use egg::Id;
use graphshot_ir::{Graph, Op, Value};

use super::algebra::Algebra;

/// The graph of `choices`, with the ports, the names and, as far as it can, the order of `old`.
pub(super) fn emit(old: &Graph, algebra: &Algebra, written: &[Id], choices: &[Id]) -> Graph {
    let class_of = |value: Value| usize::from(algebra.class(written[value.index()]));
    let mut new = Graph::new(old.name());
    let mut images = vec![None; choices.len()];
    for port in old.inputs() {
        let input = new.add_input(&port.name, old.ty(port.value).clone());
        images[class_of(port.value)] = Some(input.expect("the type was an input's before"));
    }

    let outputs = old.outputs().iter().map(|port| class_of(port.value));
    let live = reachable(algebra, choices, outputs.collect());
    let mut pending: Vec<_> = old.values().rev().map(class_of).filter(|&c| live[c]).collect();
    while let Some(&class) = pending.last() {
        if images[class].is_some() {
            pending.pop();
            continue;
        }
        let form = algebra.form(choices[class]).expect("an input has its image");
        let operands = form.operands.iter().map(|&operand| usize::from(operand));
        match operands.clone().map(|operand| images[operand]).collect::<Option<Vec<_>>>() {
            Some(operands) => {
                new.set_origin(algebra.provenance.origin(form.term));
                let result = new.add(Op::clone(&form.op), &operands);
                images[class] = Some(result.expect("a term is well typed"));
            }
            None => pending.extend(operands.rev()),
        }
    }

    for value in old.values() {
        if let (Some(name), Some(image)) = (old.value_name(value), images[class_of(value)]) {
            new.name_value(image, name.clone());
        }
    }
    for port in old.outputs() {
        new.add_output(&port.name, images[class_of(port.value)].expect("an output is live"));
    }
    new
}

fn reachable(algebra: &Algebra, choices: &[Id], mut pending: Vec<usize>) -> Vec<bool> {
    let mut live = vec![false; choices.len()];
    while let Some(class) = pending.pop() {
        if !std::mem::replace(&mut live[class], true)
            && let Some(form) = algebra.form(choices[class])
        {
            pending.extend(form.operands.into_iter().map(usize::from));
        }
    }
    live
}
