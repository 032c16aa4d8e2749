//! Einsum, as transposes, sums and matrix products.

use std::collections::BTreeMap;

use super::Expanded;
use crate::infer::require;
use crate::{Binary, Graph, Op, Reduction, Value};

const MAX_TERMS: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Label {
    /// An axis under the ellipsis. These count up to -1, so that they align at the right.
    Batch(isize),
    Letter(char),
}

/// A value with a label on each axis.
struct Operand {
    value: Value,
    labels: Vec<Label>,
}

pub(super) fn einsum(g: &mut Graph, equation: &str, operands: &[Value]) -> Expanded {
    let equation = equation.replace(' ', "");
    let (left, right) = equation.split_once("->").map_or((&*equation, None), |(l, r)| (l, Some(r)));
    require!(left.split(',').count() == operands.len(), "{equation} needs a term for each input");
    require!(operands.len() <= MAX_TERMS, "it takes at most {MAX_TERMS} terms");
    let mut terms = Vec::new();
    for (text, &value) in left.split(',').zip(operands) {
        let ty = g.ty(value);
        let labels = parse(text, |letters| ty.rank().saturating_sub(letters))?;
        require!(labels.len() == ty.rank(), "the term {text} does not fit {ty}");
        terms.push(Operand { value, labels });
    }
    let extents = extents(g, &terms)?;
    let output = output_labels(right, &terms, &extents)?;

    let mut terms = terms.into_iter().map(|term| term.expanded(g, &extents)?.diagonal(g));
    let mut result = terms.next().expect("splitting gives at least one term")?;
    let rest = terms.collect::<Expanded<Vec<_>>>()?;
    for (index, term) in rest.iter().enumerate() {
        let later = rest[index + 1..].iter().flat_map(|term| &term.labels);
        result = result.contract(g, term, &later.chain(&output).copied().collect::<Vec<_>>())?;
    }
    result.summed_to(g, &output)?.arranged(g, &output)
}

/// `batch_rank` is given the number of letters, and says how many axes an ellipsis stands for.
fn parse(text: &str, batch_rank: impl Fn(usize) -> usize) -> Expanded<Vec<Label>> {
    let (head, tail) = text.split_once("...").unwrap_or((text, ""));
    let all_letters = head.chars().chain(tail.chars()).all(|c| c.is_ascii_alphabetic());
    require!(all_letters, "the term {text} may hold only letters and one ellipsis");
    let batch = if head == text { 0 } else { batch_rank(head.len() + tail.len()) as isize };
    let [head, tail] = [head, tail].map(|letters| letters.chars().map(Label::Letter));
    Ok(head.chain((-batch..0).map(Label::Batch)).chain(tail).collect())
}

fn extents(g: &Graph, terms: &[Operand]) -> Expanded<BTreeMap<Label, usize>> {
    let mut extents = BTreeMap::new();
    for term in terms {
        for (&label, &extent) in term.labels.iter().zip(g.shape(term.value)) {
            let known = extents.entry(label).or_insert(extent);
            if *known == 1 {
                *known = extent;
            }
            require!(
                extent == *known || extent == 1,
                "one label is both {known} and {extent} long"
            );
        }
    }
    Ok(extents)
}

fn output_labels(
    text: Option<&str>,
    terms: &[Operand],
    extents: &BTreeMap<Label, usize>,
) -> Expanded<Vec<Label>> {
    let (all, is_batch) = (extents.keys().copied(), |l: &Label| matches!(l, Label::Batch(_)));
    let Some(text) = text else {
        let uses = |label| terms.iter().flat_map(|t| &t.labels).filter(|&&l| l == label).count();
        return Ok(all.filter(|label| is_batch(label) || uses(*label) == 1).collect());
    };
    let labels = parse(text, |_| all.clone().filter(is_batch).count())?;
    let fits = |at: usize| extents.contains_key(&labels[at]) && !labels[..at].contains(&labels[at]);
    require!((0..labels.len()).all(fits), "the output {text} must name the inputs' labels, once");
    Ok(labels)
}

impl Operand {
    fn axes(&self, labels: &[Label]) -> Vec<usize> {
        labels
            .iter()
            .filter_map(|label| self.labels.iter().position(|known| known == label))
            .collect()
    }

    fn extents(&self, g: &Graph, labels: &[Label]) -> Vec<usize> {
        self.axes(labels).into_iter().map(|axis| g.shape(self.value)[axis]).collect()
    }

    fn arranged(&self, g: &mut Graph, labels: &[Label]) -> Expanded {
        Ok(g.transpose(self.value, &self.axes(labels))?)
    }

    fn expanded(self, g: &mut Graph, extents: &BTreeMap<Label, usize>) -> Expanded<Self> {
        let shape: Vec<_> = self.labels.iter().map(|label| extents[label]).collect();
        Ok(Self { value: g.broadcast(self.value, &shape)?, ..self })
    }

    /// Leaves each label on one axis: two become one long axis, which is read in steps.
    fn diagonal(self, g: &mut Graph) -> Expanded<Self> {
        let rank = self.labels.len();
        let mut pairs = (0..rank).flat_map(|second| (0..second).map(move |first| [first, second]));
        let Some(pair) = pairs.find(|&[a, b]| self.labels[a] == self.labels[b]) else {
            return Ok(self);
        };
        let order: Vec<_> = (0..rank).filter(|axis| !pair.contains(axis)).chain(pair).collect();
        let (extent, paired) = (g.shape(self.value)[pair[0]], g.transpose(self.value, &order)?);
        let merged = g.reshape_axes(paired, rank - 2..rank, &[extent * extent])?;
        let value = g.slice_axis(merged, rank - 2, 0, extent as isize + 1, extent)?;
        Self { value, labels: order[..rank - 1].iter().map(|&a| self.labels[a]).collect() }
            .diagonal(g)
    }

    /// Sums away the labels that are not `kept`.
    fn summed_to(&self, g: &mut Graph, kept: &[Label]) -> Expanded<Self> {
        let (labels, gone): (Vec<_>, Vec<_>) = self.labels.iter().partition(|l| kept.contains(l));
        if gone.is_empty() {
            return Ok(Self { value: self.value, labels });
        }
        let sums = g.reduce(Reduction::Sum, self.value, &self.axes(&gone))?;
        Ok(Self { value: g.reshape(sums, &self.extents(g, &labels))?, labels })
    }

    /// The product with another term, summed over the labels that are not `kept`.
    fn contract(&self, g: &mut Graph, other: &Self, kept: &[Label]) -> Expanded<Self> {
        let a = self.summed_to(g, &[kept, &other.labels].concat())?;
        let b = other.summed_to(g, &[kept, &a.labels].concat())?;
        let (shared, rows): (Vec<Label>, Vec<_>) =
            a.labels.iter().partition(|l| b.labels.contains(l));
        let (batch, inner): (Vec<_>, Vec<_>) = shared.iter().partition(|l| kept.contains(l));
        let columns: Vec<_> = b.labels.iter().copied().filter(|l| !shared.contains(l)).collect();
        let mut matrices = |term: &Self, down: &[Label], across: &[Label]| -> Expanded {
            let sides = [down, across].map(|labels| term.extents(g, labels).iter().product());
            let arranged = term.arranged(g, &[&batch, down, across].concat())?;
            Ok(g.reshape_axes(arranged, batch.len()..term.labels.len(), &sides)?)
        };
        let factors = [matrices(&a, &rows, &inner)?, matrices(&b, &inner, &columns)?];
        let op = if inner.is_empty() { Op::Binary(Binary::Mul) } else { Op::MatMul };
        let product = g.add(op, &factors)?;
        let shape = [a.extents(g, &batch), a.extents(g, &rows), b.extents(g, &columns)].concat();
        Ok(Self { value: g.reshape(product, &shape)?, labels: [batch, rows, columns].concat() })
    }
}
