//! The e-graph, the driver that applies the rules, and all that a rule may ask of it.
//!
//! egg gives each term that it adds a new id, in order. So an id names a term, and through
//! [`Algebra::class`] the class that the term is in.

use std::collections::HashMap;
use std::rc::Rc;

use egg::{EGraph, Id};
use graphshot_ir::{Binary, Constant, DType, Element, Graph, Op, Tensor, TensorType, with_element};

use super::facts::{Facts, Inference};
use super::magnitude::Peaks;
use super::provenance::Provenance;
use super::rules::Rule;
use super::term::{Head, OpTable, Term};

/// The most terms that the rules are tried on for each node of the program.
const MAX_TERMS_PER_NODE: usize = 64;

/// One way to compute a class.
#[derive(Clone)]
pub(super) struct Form {
    pub term: Id,
    pub op: Rc<Op>,
    pub operands: Vec<Id>,
}

pub(super) struct Algebra {
    egraph: EGraph<Term, Inference>,
    /// For each class, the terms that rules match on, oldest first. It leaves out the detours, such
    /// as `x * 1` in the class of `x`.
    forms: HashMap<Id, Vec<Id>>,
    /// For each class, the most readers that one of its values has in the program as written.
    readers: HashMap<Id, usize>,
    /// The terms that the running rule has matched.
    matched: Vec<Id>,
    pub peaks: Peaks,
    pub provenance: Provenance,
}

impl Algebra {
    /// The e-graph of a program, and the term of each of its values.
    ///
    /// Rules run as each node is added, when its operands already have all their forms. So one
    /// pass follows a chain of any length, and the e-graph grows in proportion to the program.
    pub fn saturated(graph: &Graph, rules: &[&Rule]) -> (Self, Vec<Id>) {
        let inputs = graph.inputs().iter().map(|port| graph.ty(port.value).clone()).collect();
        let mut algebra = Self {
            egraph: EGraph::new(Inference { inputs, ops: OpTable::default() }),
            forms: HashMap::new(),
            readers: HashMap::new(),
            matched: Vec::new(),
            peaks: Peaks::default(),
            provenance: Provenance::default(),
        };
        let mut readers = vec![0; graph.values().len()];
        let operands = graph.nodes().iter().flat_map(|node| &node.operands);
        for value in operands.chain(graph.outputs().iter().map(|port| &port.value)) {
            readers[value.index()] += 1;
        }

        let mut written = vec![Id::from(0); graph.values().len()];
        for (position, port) in graph.inputs().iter().enumerate() {
            written[port.value.index()] = algebra.insert(Head::Input(position), &[]);
        }
        for node in graph.nodes() {
            let operands: Vec<_> = node.operands.iter().map(|x| written[x.index()]).collect();
            let (first, result) = (algebra.term_count(), node.results[0].index());
            let term = algebra.add(node.op.clone(), &operands).expect("the node is well typed");
            // Equal constants are common, and do no work for anyone.
            if usize::from(term) == first || !algebra.is_constant(term) {
                algebra.provenance.record_written(term, &node.origin);
            }
            algebra.apply_from(first, rules);
            let most = algebra.readers.entry(algebra.egraph.find(term)).or_default();
            *most = readers[result].max(*most);
            written[result] = term;
        }
        algebra.egraph.rebuild();
        (algebra, written)
    }

    /// Tries every rule on the terms from `first` on, which include those that the rules add.
    fn apply_from(&mut self, first: usize, rules: &[&Rule]) {
        for term in (first..first + MAX_TERMS_PER_NODE).map(Id::from) {
            if usize::from(term) == self.term_count() {
                break;
            }
            let form = self.form(term).expect("only an input has no op");
            for rule in rules {
                if self.form_terms(term).contains(&term)
                    && rule.on_constants == self.is_constant(term)
                {
                    self.apply(rule, &form);
                }
            }
        }
    }

    fn apply(&mut self, rule: &Rule, form: &Form) {
        let first_new = self.term_count();
        self.matched = vec![form.term];
        let result = (rule.apply)(self, form);
        let sources = std::mem::take(&mut self.matched);
        for term in (first_new..self.term_count()).map(Id::from) {
            let takes_over = !self.is_constant(term) || result == Some(term);
            let replaced = if takes_over { &sources[..] } else { &[] };
            self.provenance.record_derived(term, rule.name, replaced);
        }
        // A rule need not check that broadcasting leaves the shape as it was.
        let Some(result) = result.filter(|&result| self.ty(result) == self.ty(form.term)) else {
            return;
        };
        let (old, new) = (self.class(form.term), self.class(result));
        if old == new {
            return;
        }
        let [older, mut forms] =
            [old, new].map(|class| self.forms.remove(&class).unwrap_or_default());
        if usize::from(result) >= first_new {
            forms.splice(..0, older);
        } else if !self.is_constant(result) {
            forms
                .iter()
                .for_each(|&term| self.provenance.record_derived(term, rule.name, &sources));
        }
        let readers = self.readers(old).max(self.readers(new));
        self.egraph.union(new, old);
        self.forms.insert(self.class(new), forms);
        self.readers.insert(self.class(new), readers);
    }

    fn insert(&mut self, head: Head, operands: &[Id]) -> Id {
        let operands = operands.iter().map(|&operand| self.class(operand)).collect();
        let next = Id::from(self.term_count());
        let term = self.egraph.add_uncanonical(Term { head, operands });
        if term == next {
            self.forms.insert(term, vec![term]);
        }
        term
    }

    fn form_terms(&self, x: Id) -> &[Id] {
        self.forms.get(&self.class(x)).map_or(&[], Vec::as_slice)
    }
}

/// Questions.
impl Algebra {
    pub fn term_count(&self) -> usize {
        self.egraph.nodes().len()
    }

    pub fn class(&self, term: Id) -> Id {
        self.egraph.find(term)
    }

    /// The op and operands of a term, unless it is an input.
    pub fn form(&self, term: Id) -> Option<Form> {
        let Term { head, operands } = self.egraph.id_to_node(term);
        let op = self.egraph.analysis.ops.get(*head)?.clone();
        Some(Form { term, op, operands: operands.iter().map(|&x| self.class(x)).collect() })
    }

    /// The ways to compute `x`, the most rewritten first.
    pub fn forms(&self, x: Id) -> impl Iterator<Item = Form> {
        self.form_terms(x).iter().rev().filter_map(|&term| self.form(term))
    }

    /// What `pattern` makes of the first form of `x` that it accepts. The rule's result takes over
    /// the work of that form, and so its origin.
    pub fn find<T>(&mut self, x: Id, pattern: impl Fn(&Self, &Form) -> Option<T>) -> Option<T> {
        let (term, found) = self.forms(x).find_map(|f| Some((f.term, pattern(self, &f)?)))?;
        self.matched.push(term);
        Some(found)
    }

    fn facts(&self, x: Id) -> &Facts {
        &self.egraph[x].data
    }

    pub fn ty(&self, x: Id) -> &TensorType {
        &self.facts(x).ty
    }

    pub fn shape(&self, x: Id) -> &[usize] {
        &self.ty(x).shape
    }

    pub fn dtype(&self, x: Id) -> DType {
        self.ty(x).dtype
    }

    pub fn is_constant(&self, x: Id) -> bool {
        self.facts(x).constant
    }

    /// The contents of a constant, if they are known and no refit can change them.
    pub fn value(&self, x: Id) -> Option<&Tensor> {
        self.present_value(x).filter(|_| !self.facts(x).is_replaceable)
    }

    /// Only for bounds on a magnitude, which a refit checks again.
    pub fn present_value(&self, x: Id) -> Option<&Tensor> {
        self.facts(x).value.as_ref()
    }

    /// How often the program as written reads `x`. It is zero for what only a rule has made.
    pub fn readers(&self, x: Id) -> usize {
        self.readers.get(&self.class(x)).copied().unwrap_or(0)
    }
}

/// New terms. An op that does not fit its operands gives `None`.
impl Algebra {
    pub fn add(&mut self, op: Op, operands: &[Id]) -> Option<Id> {
        op.infer(&operands.iter().map(|&x| self.ty(x)).collect::<Vec<_>>()).ok()?;
        let head = self.egraph.analysis.ops.intern(op);
        Some(self.insert(head, operands))
    }

    pub fn binary(&mut self, op: Binary, a: Id, b: Id) -> Option<Id> {
        self.add(Op::Binary(op), &[a, b])
    }

    pub fn literal(&mut self, tensor: Tensor) -> Option<Id> {
        self.add(Op::Constant(Constant { tensor, source: None }), &[])
    }

    pub fn scalar(&mut self, dtype: DType, value: f64) -> Option<Id> {
        self.literal(with_element!(dtype, T => Tensor::scalar(<T as Element>::from_f64(value))))
    }
}
