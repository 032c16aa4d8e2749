//! Finds attention: a product, any elementwise ops on it, a softmax, and another product.
//!
//! It is found in lowered ops, so every spelling of it looks the same here.

use std::collections::{HashMap, HashSet};

use graphshot_ir::{Binary, DType, Graph, Node, Op, Reduction, Unary, Value};

use super::readers::Readers;

/// The widest head whose sums fit in registers.
const MAX_HEAD: usize = 256;
const MAX_CHAIN: usize = 32;

#[derive(Clone, Debug, PartialEq)]
pub struct Attention {
    /// The product of the queries and the keys.
    pub scores: Value,
    /// That product's operands, but for `scales`, which are scalars that multiply them.
    pub queries: Value,
    pub keys: Value,
    pub scales: Vec<Value>,
    /// The ops from the scores to the softmax's operand, in order. Each keeps the elements' order.
    pub chain: Vec<Value>,
    /// The softmax's numerators, which the kernel rounds to 16 bits.
    pub powers: Value,
    /// Whether a row whose softmax is NaN, as a fully masked one's is, counts as zeros.
    pub zeroes_undefined_rows: bool,
    pub values: Value,
    /// All that only the kernel sees.
    pub inner: Vec<Value>,
}

impl Attention {
    /// The last ops of the chain, as far back as they only mask the scores, with a mask that is the same
    /// for several heads. A bias for each head is no mask: to read it all would cost too much.
    pub fn masking(&self, graph: &Graph) -> &[Value] {
        let matrices = |value: Value| graph.shape(value).iter().rev().skip(2).product::<usize>();
        let is_shared =
            |x: &Value| !self.inner.contains(x) && matrices(*x) < matrices(self.scores).max(2);
        let masks = |place: &usize| {
            let node = graph.producer(self.chain[*place]).expect("the chain is computed");
            let before = place.checked_sub(1).map_or(self.scores, |before| self.chain[before]);
            let side = node.operands.iter().position(|&x| x == before);
            node.operands.iter().filter(|x| is_shared(x)).count() == node.operands.len() - 1
                && match node.op {
                    Op::Binary(Binary::Add) => true,
                    Op::Select => side > Some(0),
                    Op::Cast(dtype) => dtype.is_float() && graph.dtype(before).is_float(),
                    Op::Reshape { ref shape } => {
                        graph.shape(before).ends_with(&shape[shape.len().saturating_sub(2)..])
                            && shape.len() >= 2
                    }
                    _ => false,
                }
        };
        let count = (0..self.chain.len()).rev().take_while(masks).count();
        &self.chain[self.chain.len() - count..]
    }

    /// What the chain reads besides the scores: masks and biases.
    pub fn side_operands<'a>(&'a self, graph: &'a Graph) -> impl Iterator<Item = Value> + 'a {
        let nodes = self.chain.iter().filter_map(|&value| graph.producer(value));
        nodes.flat_map(|node| &node.operands).copied().filter(|x| !self.inner.contains(x))
    }
}

struct Search<'g> {
    graph: &'g Graph,
    /// By value.
    is_constant: &'g [bool],
    readers: &'g Readers<'g>,
    inner: Vec<Value>,
}

/// By the result of the second product. `may_fuse` has the last word on each.
pub fn find_attentions(
    graph: &Graph,
    is_constant: &[bool],
    readers: &Readers,
    may_fuse: impl Fn(&Attention, Value) -> bool,
) -> HashMap<Value, Attention> {
    let (mut found, mut taken) = (HashMap::new(), HashSet::new());
    for node in graph.nodes().iter().filter(|node| node.op == Op::MatMul) {
        let search = Search { graph, is_constant, readers, inner: Vec::new() };
        let Some(attention) = search.attention(node) else { continue };
        let values = || attention.inner.iter().chain(&node.results);
        if may_fuse(&attention, node.results[0])
            && !values().any(|value| taken.contains(value) || is_constant[value.index()])
        {
            taken.extend(values().copied());
            found.insert(node.results[0], attention);
        }
    }
    found
}

impl<'g> Search<'g> {
    fn attention(mut self, product: &Node) -> Option<Attention> {
        let (graph, values) = (self.graph, product.operands[1]);
        let (shape, result) = (graph.shape(product.operands[0]), graph.shape(product.results[0]));
        let weights = self.past_casts(product.operands[0]);
        let defined = self.past_nan_guard(weights);
        let (logits, powers) = self.softmax_operand(defined.unwrap_or(weights))?;
        let mut chain = Vec::new();
        let scores = self.chain_to_product(logits, &mut chain, &mut HashSet::new())?;
        self.inner.extend(chain.iter().chain([&scores]));
        let mut scales = Vec::new();
        let factors = &graph.producer(scores)?.operands;
        let [queries, keys] = [0, 1].map(|side| self.past_scale(factors[side], &mut scales));

        let ([.., _, length], leading) = (shape, shape.len() - 1) else { return None };
        let widths = [graph.shape(queries).last()?, &result[result.len() - 1]];
        let is_private = |value: &Value| {
            let is_inside = |x: Value| x == product.results[0] || self.inner.contains(&x);
            self.readers.all(*value, |reader| is_inside(reader.results[0]))
        };
        let fits = graph.shape(scores) == shape
            && graph.shape(logits).last() == Some(length)
            && result[..result.len() - 1] == shape[..leading]
            && widths.iter().all(|&&width| width <= MAX_HEAD)
            && self.inner.iter().all(is_private)
            && !self.inner.contains(&values);
        let (zeroes_undefined_rows, inner) = (defined.is_some(), self.inner);
        fits.then_some(Attention {
            scores,
            queries,
            keys,
            scales,
            chain,
            powers,
            zeroes_undefined_rows,
            values,
            inner,
        })
    }

    /// The operands of a value, if this op makes it.
    fn operands(&self, value: Value, op: Op) -> Option<&'g [Value]> {
        self.graph.producer(value).filter(|node| node.op == op).map(|node| &node.operands[..])
    }

    /// Likewise, and the value is then the kernel's.
    fn take(&mut self, value: Value, op: Op) -> Option<&'g [Value]> {
        self.operands(value, op).inspect(|_| self.inner.push(value))
    }

    fn is_number(&self, value: Value, number: f64) -> bool {
        let producer = self.graph.producer(value).map(|node| &node.op);
        let producer = producer.filter(|op| op.replaceable_weight().is_none());
        matches!(producer, Some(Op::Constant(c)) if c.tensor.ty().elements() == 1 && c.tensor.to_f64() == [number])
    }

    /// The weights are rounded to 16 bits in any case.
    fn past_casts(&mut self, mut value: Value) -> Value {
        while let Some(node) = self.graph.producer(value)
            && matches!(node.op, Op::Cast(_) | Op::Reshape { .. })
            && self.graph.dtype(node.operands[0]).arithmetic() == DType::F32
            && self.inner.len() < MAX_CHAIN
        {
            self.inner.push(value);
            value = node.operands[0];
        }
        value
    }

    /// `p` of `select(p != p, 0, p)`.
    fn past_nan_guard(&mut self, value: Value) -> Option<Value> {
        let &[is_nan, fill, weights] = self.operands(value, Op::Select)? else { return None };
        (self.operands(is_nan, Op::Binary(Binary::Ne))? == [weights; 2]
            && self.is_number(fill, 0.0))
        .then(|| {
            self.inner.extend([value, is_nan]);
            self.past_casts(weights)
        })
    }

    /// `x` and `e` of `e / sum(e)`, where `e = exp(x - max(x))` along the last axis.
    fn softmax_operand(&mut self, value: Value) -> Option<(Value, Value)> {
        let (powers, total) = match self.take(value, Op::Binary(Binary::Div)) {
            Some(quotient) => (quotient[0], quotient[1]),
            None => {
                let factors = self.take(value, Op::Binary(Binary::Mul))?;
                let inverse = self.take(factors[1], Op::Binary(Binary::Div))?;
                self.is_number(inverse[0], 1.0).then_some((factors[0], inverse[1]))?
            }
        };
        let last = self.graph.shape(powers).len().checked_sub(1)?;
        let along_rows = |kind| Op::Reduce { kind, axes: vec![last] };
        let shifted = self.take(powers, Op::Unary(Unary::Exp))?[0];
        let &[logits, peak] = self.take(shifted, Op::Binary(Binary::Sub))? else { return None };
        (self.take(total, along_rows(Reduction::Sum))? == [powers]
            && self.take(peak, along_rows(Reduction::Max))? == [logits])
        .then_some((logits, powers))
    }

    /// The product that a value is an elementwise function of. The ops between join the chain.
    fn chain_to_product(
        &self,
        value: Value,
        chain: &mut Vec<Value>,
        seen: &mut HashSet<Value>,
    ) -> Option<Value> {
        let node = self.graph.producer(value)?;
        if node.op == Op::MatMul {
            return Some(value);
        }
        let keeps_order = node.op.is_elementwise() || matches!(node.op, Op::Reshape { .. });
        if !keeps_order || seen.len() > MAX_CHAIN || !seen.insert(value) {
            return None;
        }
        let elements = |x: Value| self.graph.ty(x).elements();
        let mut full = node.operands.iter().filter(|&&x| elements(x) == elements(value));
        let product = full.find_map(|&x| self.chain_to_product(x, chain, seen))?;
        chain.push(value);
        Some(product)
    }

    /// `x` of `x * c`, for a scalar constant, which can as well multiply the scores.
    fn past_scale(&mut self, value: Value, scales: &mut Vec<Value>) -> Value {
        let is_scale = |x: Value| self.is_constant[x.index()] && self.graph.ty(x).elements() == 1;
        match self.operands(value, Op::Binary(Binary::Mul)) {
            Some(&([x, scale] | [scale, x]))
                if is_scale(scale)
                    && !self.is_constant[x.index()]
                    && self.graph.shape(x) == self.graph.shape(value)
                    && self.readers.count(value) == 1 =>
            {
                self.inner.push(value);
                scales.push(scale);
                x
            }
            _ => value,
        }
    }
}
