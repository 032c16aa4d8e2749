//! Forward-mode derivatives: beside each value goes its tangent, the rate at which it changes.

mod jacobian;
mod rules;

use std::collections::HashMap;

use crate::{Graph, Node, Op, Region, TypeError, Value};
pub(crate) use jacobian::jacobians;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct DerivativeError(String);

impl From<TypeError> for DerivativeError {
    fn from(error: TypeError) -> Self {
        Self(error.to_string())
    }
}

type Derived<T> = Result<T, DerivativeError>;

#[derive(Clone)]
struct Dual {
    value: Value,
    /// It has the value's type. None stands for zero. An error counts only if an output needs it.
    tangent: Derived<Option<Value>>,
}

impl Graph {
    /// This program, with one more output `d_NAME` for each float output: its derivative by `input`.
    ///
    /// If the input has more than one element, the derivative is along a direction, which is one more
    /// input, `d_INPUT`. A loop takes as many trips as before, and is differentiated trip by trip.
    pub fn with_derivative(&self, input: &str) -> Derived<Graph> {
        let refuse = |why: &str| Err(DerivativeError(why.into()));
        let Some(chosen) = self.inputs().iter().position(|port| port.name == input) else {
            return refuse(&format!("there is no input `{input}`"));
        };
        let ty = self.ty(self.inputs()[chosen].value).clone();
        if !ty.dtype.is_float() {
            return refuse(&format!("`{input}` is {ty}, and only floats have derivatives"));
        }
        if self.states().len() > 0 {
            return refuse("a program with state cannot be differentiated");
        }
        let mut new = Graph::new(self.name()).with_roles_of(self);
        new.notices.clone_from(&self.notices);
        let mut inputs = constant_inputs(&mut new, self)?;
        inputs[chosen].tangent = Ok(Some(if ty.elements() == 1 {
            let one = new.scalar(ty.dtype, 1.0);
            new.broadcast(one, &ty.shape)?
        } else {
            new.add_input(&format!("d_{input}"), ty)?
        }));
        let outputs = push(&mut new, self, inputs)?;
        self.outputs()
            .iter()
            .zip(&outputs)
            .for_each(|(port, x)| new.add_output(&port.name, x.value));
        for (port, dual) in self.outputs().iter().zip(&outputs) {
            if new.dtype(dual.value).is_float() {
                let tangent = dual.tangent_or_zero(&mut new)?;
                new.add_output(&format!("d_{}", port.name), tangent);
            }
        }
        new.verify().map_err(|error| DerivativeError(error.faults().join("; ")))?;
        Ok(new)
    }
}

impl Dual {
    fn constant(value: Value) -> Self {
        Self { value, tangent: Ok(None) }
    }

    fn varies(&self) -> bool {
        self.tangent != Ok(None)
    }

    fn tangent_or_zero(&self, g: &mut Graph) -> Derived<Value> {
        self.tangent.clone()?.map_or_else(|| Ok(rules::zeros_like(g, self.value)?), Ok)
    }
}

fn constant_inputs(new: &mut Graph, old: &Graph) -> Derived<Vec<Dual>> {
    let inputs =
        old.inputs().iter().map(|port| new.add_input(&port.name, old.ty(port.value).clone()));
    inputs.map(|input| Ok(Dual::constant(input?))).collect()
}

/// Adds the nodes of `old` and their tangents to `g`, and returns its outputs.
fn push(g: &mut Graph, old: &Graph, inputs: Vec<Dual>) -> Derived<Vec<Dual>> {
    let mut duals: HashMap<_, _> = old.inputs().iter().map(|port| port.value).zip(inputs).collect();
    for node in old.nodes() {
        if !node.origin.nodes.is_empty() {
            g.set_origin(node.origin.clone());
        }
        let operands: Vec<_> = node.operands.iter().map(|operand| duals[operand].clone()).collect();
        for (&value, dual) in node.results.iter().zip(push_node(g, node, operands)?) {
            if let Some(name) = old.value_name(value) {
                g.name_value(dual.value, name.clone());
            }
            duals.insert(value, dual);
        }
    }
    Ok(old.outputs().iter().map(|port| duals[&port.value].clone()).collect())
}

fn push_node(g: &mut Graph, node: &Node, operands: Vec<Dual>) -> Derived<Vec<Dual>> {
    let values: Vec<_> = operands.iter().map(|dual| dual.value).collect();
    if !operands.iter().any(Dual::varies) {
        return Ok(g.add_node(node.op.clone(), &values)?.into_iter().map(Dual::constant).collect());
    }
    let refusal = || {
        let name = node.origin.nodes.first().map_or(String::new(), |name| format!("{name}: "));
        DerivativeError(format!("{name}graphshot has no derivative of `{}`", node.op.name()))
    };
    if let Op::Composite(composite) = &node.op {
        let body = composite.body(&Vec::from_iter(values.iter().map(|&x| g.ty(x))))?;
        let is_sound = operands.iter().all(|dual| dual.tangent.is_ok());
        let mut results = push(g, &body, operands)?;
        let refused = results.iter_mut().filter(|dual| is_sound && dual.tangent.is_err());
        refused.for_each(|dual| dual.tangent = Err(refusal()));
        return Ok(results);
    }
    if node.op.is_control() {
        return push_control(g, &node.op, &operands);
    }
    let value = g.add(node.op.clone(), &values)?;
    if !g.dtype(value).is_float() {
        return Ok(vec![Dual::constant(value)]);
    }
    let tangents: Derived<Vec<_>> = operands.into_iter().map(|dual| dual.tangent).collect();
    let tangent = tangents.and_then(|tangents| {
        rules::tangent(g, &node.op, &values, &tangents, value)?.ok_or_else(refusal).map(Some)
    });
    Ok(vec![Dual { value, tangent }])
}

/// A region takes the tangent of an input right after it, and gives that of an output likewise.
fn push_control(g: &mut Graph, op: &Op, operands: &[Dual]) -> Derived<Vec<Dual>> {
    let is_loop = matches!(op, Op::While { .. });
    let mut inputs: Vec<_> = operands[1..].iter().map(Dual::varies).collect();
    let mut outputs = vec![false; op.regions()[0].outputs().len()];
    // What varies after one trip makes more vary in the next.
    let regions = loop {
        let before = (inputs.clone(), outputs.clone());
        let regions = op.regions().iter().map(|region| push_region(region, &inputs, &mut outputs));
        let regions: Vec<_> = regions.collect::<Derived<_>>()?;
        for (input, output) in inputs.iter_mut().zip(&mut outputs[1..]).filter(|_| is_loop) {
            *input |= *output;
            *output = *input;
        }
        if (&inputs, &outputs) == (&before.0, &before.1) {
            break regions;
        }
    };
    let mut passed = vec![operands[0].value];
    for (dual, &varies) in operands[1..].iter().zip(&inputs) {
        passed.push(dual.value);
        passed.extend(varies.then(|| dual.tangent_or_zero(g)).transpose()?);
    }
    let mut regions = regions.into_iter();
    let op = op.map_regions(|_| regions.next().unwrap_or_default());
    let mut results = g.add_node(op, &passed)?.into_iter();
    let dual = |&varies: &bool| {
        Some(Dual { value: results.next()?, tangent: Ok(varies.then(|| results.next()).flatten()) })
    };
    Ok(outputs[usize::from(is_loop)..].iter().map_while(dual).collect())
}

/// Notes in `outputs` which of them vary.
fn push_region(old: &Region, inputs: &[bool], outputs: &mut [bool]) -> Derived<Graph> {
    let (mut new, mut duals) = (Graph::new(old.name()), Vec::new());
    let tangent_name = |name: &str| format!("∂{name}");
    for (port, &varies) in old.inputs().iter().zip(inputs) {
        let mut input = |name: &str| new.add_input(name, old.ty(port.value).clone());
        let value = input(&port.name)?;
        let tangent = varies.then(|| input(&tangent_name(&port.name))).transpose()?;
        duals.push(Dual { value, tangent: Ok(tangent) });
    }
    for ((port, dual), varies) in old.outputs().iter().zip(push(&mut new, old, duals)?).zip(outputs)
    {
        new.add_output(&port.name, dual.value);
        *varies |= dual.varies();
        if *varies {
            let tangent = dual.tangent_or_zero(&mut new)?;
            new.add_output(&tangent_name(&port.name), tangent);
        }
    }
    Ok(new)
}
