//! Einsum, as transposes, sums and matrix products.

use std::collections::BTreeMap;

use crate::onnx::error::{Lowered, invalid, require};
use crate::onnx::site::Site;
use crate::onnx::val::{Built, Val};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Label {
    /// An axis under the ellipsis. These count up to -1, so that they align at the right.
    Batch(isize),
    Letter(char),
}

/// A value with a label on each axis.
struct Operand<'a> {
    value: Val<'a>,
    labels: Vec<Label>,
}

pub fn einsum(s: Site) -> Built {
    let equation = s.text("equation")?.ok_or(invalid!("it needs an equation"))?.replace(' ', "");
    let (left, right) = equation.split_once("->").map_or((&*equation, None), |(l, r)| (l, Some(r)));
    require!(left.split(',').count() == s.inputs.len(), "{equation} needs a term for each input");
    let mut terms = Vec::new();
    for (index, text) in left.split(',').enumerate() {
        let value = s.input(index)?;
        let labels = parse(text, |letters| value.rank().saturating_sub(letters))?;
        require!(labels.len() == value.rank(), "the term {text} does not fit {}", value.ty());
        terms.push(Operand { value, labels });
    }
    let extents = extents(&terms)?;
    let output = output_labels(right, &terms, &extents)?;

    let mut terms = terms.into_iter().map(|term| term.expanded(&extents)?.diagonal());
    let mut result = terms.next().expect("splitting gives at least one term")?;
    let rest = terms.collect::<Lowered<Vec<_>>>()?;
    for (index, term) in rest.iter().enumerate() {
        let later = rest[index + 1..].iter().flat_map(|term| &term.labels);
        result = result.contract(term, &later.chain(&output).copied().collect::<Vec<_>>())?;
    }
    result.summed_to(&output)?.arranged(&output)
}

/// `batch_rank` is given the number of letters, and says how many axes an ellipsis stands for.
fn parse(text: &str, batch_rank: impl Fn(usize) -> usize) -> Lowered<Vec<Label>> {
    let (head, tail) = text.split_once("...").unwrap_or((text, ""));
    let all_letters = head.chars().chain(tail.chars()).all(|c| c.is_ascii_alphabetic());
    require!(all_letters, "the term {text} may hold only letters and one ellipsis");
    let batch = if head == text { 0 } else { batch_rank(head.len() + tail.len()) as isize };
    let [head, tail] = [head, tail].map(|letters| letters.chars().map(Label::Letter));
    Ok(head.chain((-batch..0).map(Label::Batch)).chain(tail).collect())
}

fn extents(terms: &[Operand]) -> Lowered<BTreeMap<Label, usize>> {
    let mut extents = BTreeMap::new();
    for term in terms {
        for (&label, extent) in term.labels.iter().zip(term.value.shape()) {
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
) -> Lowered<Vec<Label>> {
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

impl<'a> Operand<'a> {
    fn axes(&self, labels: &[Label]) -> Vec<usize> {
        labels
            .iter()
            .filter_map(|label| self.labels.iter().position(|known| known == label))
            .collect()
    }

    fn extents(&self, labels: &[Label]) -> Vec<usize> {
        let shape = self.value.shape();
        self.axes(labels).into_iter().map(|axis| shape[axis]).collect()
    }

    fn arranged(&self, labels: &[Label]) -> Built<'a> {
        self.value.transpose(&self.axes(labels))
    }

    fn expanded(self, extents: &BTreeMap<Label, usize>) -> Lowered<Self> {
        let shape: Vec<_> = self.labels.iter().map(|label| extents[label]).collect();
        Ok(Self { value: self.value.broadcast(&shape)?, ..self })
    }

    /// Leaves each label on one axis: two become one long axis, which is read in steps.
    fn diagonal(self) -> Lowered<Self> {
        let rank = self.labels.len();
        let mut pairs = (0..rank).flat_map(|second| (0..second).map(move |first| [first, second]));
        let Some(pair) = pairs.find(|&[a, b]| self.labels[a] == self.labels[b]) else {
            return Ok(self);
        };
        let order: Vec<_> = (0..rank).filter(|axis| !pair.contains(axis)).chain(pair).collect();
        let extent = self.value.shape()[pair[0]];
        let merged =
            self.value.transpose(&order)?.reshape_axes(rank - 2..rank, &[extent * extent])?;
        let value = merged.slice(rank - 2, 0, extent as isize + 1, extent)?;
        Self { value, labels: order[..rank - 1].iter().map(|&a| self.labels[a]).collect() }
            .diagonal()
    }

    /// Sums away the labels that are not `kept`.
    fn summed_to(&self, kept: &[Label]) -> Lowered<Self> {
        let (labels, gone): (Vec<_>, Vec<_>) = self.labels.iter().partition(|l| kept.contains(l));
        let axes = self.axes(&gone);
        Ok(Self { value: self.value.sum(&axes)?.squeeze(&axes)?, labels })
    }

    /// The product with another term, summed over the labels that are not `kept`.
    fn contract(&self, other: &Self, kept: &[Label]) -> Lowered<Self> {
        let a = self.summed_to(&[kept, &other.labels].concat())?;
        let b = other.summed_to(&[kept, &a.labels].concat())?;
        let (shared, rows): (Vec<Label>, Vec<_>) =
            a.labels.iter().partition(|l| b.labels.contains(l));
        let (batch, inner): (Vec<_>, Vec<_>) = shared.iter().partition(|l| kept.contains(l));
        let columns: Vec<_> = b.labels.iter().copied().filter(|l| !shared.contains(l)).collect();
        let matrices = |term: &Self, down: &[Label], across: &[Label]| {
            let sides = [down, across].map(|labels| term.extents(labels).iter().product());
            let arranged = term.arranged(&[&batch, down, across].concat())?;
            arranged.reshape_axes(batch.len()..term.labels.len(), &sides)
        };
        let (left, right) = (matrices(&a, &rows, &inner)?, matrices(&b, &inner, &columns)?);
        let product = if inner.is_empty() { left.times(right)? } else { left.matmul(right)? };
        let shape = [a.extents(&batch), a.extents(&rows), b.extents(&columns)].concat();
        Ok(Self { value: product.reshape(&shape)?, labels: [batch, rows, columns].concat() })
    }
}
