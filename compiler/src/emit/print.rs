//! Prints a kernel's body: each scalar once in a scope, and neighbouring accesses as vectors.

use std::collections::HashMap;
use std::fmt::Display;

use graphshot_ir::{DType, Graph};

use super::operators::type_name;
use super::tally::Tally;
use super::vectors::{Access, runs};
use super::{Code, Signature, WAIT, operators};
use crate::element::{
    Buffer, Dag, Evaluator, Expr, Fault, Load, Phase, Scalar, Source, Stored, View,
};
use crate::index::{Atom, AtomKind, Condition, Index, Variable};

#[derive(Default)]
struct Scope {
    scalars: HashMap<Scalar, String>,
    atoms: HashMap<Atom, String>,
}

/// Neighbouring elements that were narrowed together, and are still to be checked for overflow.
struct Unchecked {
    /// The name of their bits.
    bits: String,
    lanes: Vec<Scalar>,
    /// Where this does not hold they are of no account.
    mask: Condition,
}

/// A check keeps so many elements in f32 until it is made, so more would cost registers.
const MAX_UNCHECKED: usize = 16;

pub struct Printer<'d> {
    pub dag: &'d Dag,
    pub signature: Signature,
    pub code: Code,
    pub tally: Tally,
    graph: &'d Graph,
    /// Whether it uses the forms of ops that have no branch, from `cuda/resident.cuh`.
    avoids_branches: bool,
    scopes: Vec<Scope>,
    names: usize,
    unchecked: Vec<Unchecked>,
}

impl<'d> Printer<'d> {
    pub fn new(eval: &'d Evaluator) -> Self {
        let (scopes, signature) = (vec![Scope::default()], Signature::new(eval.cx.piece.number));
        Self {
            dag: &eval.dag,
            signature,
            code: Code::default(),
            tally: Tally::default(),
            graph: eval.graph,
            avoids_branches: eval.cx.piece.resident.is_some(),
            scopes,
            names: 0,
            unchecked: Vec::new(),
        }
    }

    pub fn line(&mut self, line: impl Display) {
        self.code.body += &format!("{:indent$}{line}\n", "", indent = 2 * self.scopes.len());
        self.tally.add_instructions(1);
    }

    pub fn line_if(&mut self, condition: &Condition, statement: impl Display) {
        match condition.as_constant() {
            Some(true) => self.line(statement),
            Some(false) => {}
            None => {
                let condition = self.condition(condition);
                self.line(format!("if ({condition}) {statement}"));
            }
        }
    }

    /// Prints `head {`. What is defined from here on is forgotten at the matching `close`.
    pub fn open(&mut self, head: impl Display) {
        self.line(format!("{head} {{").trim_start());
        self.scopes.push(Scope::default());
        self.tally.open();
    }

    pub fn close(&mut self, tail: &str) {
        self.check_overflows();
        self.scopes.pop();
        self.tally.close();
        self.line(format!("}}{tail}"));
    }

    /// Loads the constants that the roots need, and then waits for the earlier kernels. With
    /// programmatic dependent launch (PDL), all before the wait overlaps those kernels.
    pub fn wait(&mut self, roots: &[Scalar], registers: usize) {
        self.prefetch(roots, Phase::Start, registers);
        for scalar in self.dag.reached(roots, |x| self.known(x).is_some()) {
            if let Expr::Load(load) = self.dag.expr(scalar) {
                self.define_early_atoms(&load.at);
            }
        }
        match self.scopes.len() {
            1 => self.code.prologue = std::mem::take(&mut self.code.body),
            _ => self.line(WAIT.trim()),
        }
    }

    /// Has a block leave at once unless it [has work](crate::element::has_work).
    pub fn leave_unless(&mut self, has_work: &Condition) {
        if *has_work == Condition::ALWAYS {
            return;
        }
        if self.waits_for(has_work) {
            self.line(WAIT.trim());
        }
        let has_work = self.condition(has_work);
        self.line(format!("if (!({has_work})) return {}", WAIT.trim()));
        self.code.exits_early = true;
    }

    /// Whether a condition's counts need the earlier kernels to have ended.
    pub fn waits_for(&self, condition: &Condition) -> bool {
        let atoms = condition.indices().iter().flat_map(Index::terms);
        let counts = atoms.filter_map(|(atom, _)| match atom.kind() {
            AtomKind::Data { scalar, .. } | AtomKind::Count(scalar) => Some(Scalar(*scalar)),
            _ => None,
        });
        self.dag.reached(&Vec::from_iter(counts), |_| false).into_iter().any(|scalar| {
            self.global_load(scalar).is_some()
                || matches!(self.dag.expr(scalar), Expr::Checked { .. })
        })
    }

    /// Works out what it can of an address while there is nothing else to do.
    fn define_early_atoms(&mut self, address: &Index) {
        for (atom, _) in address.terms() {
            if self.dag.atom_phase(atom) == Phase::Start {
                self.atom(atom);
            }
        }
    }

    /// An index that is worked out here, and no later.
    pub fn pinned(&mut self, index: &Index) -> String {
        let value = self.index(index);
        if index.terms().is_empty() {
            return value;
        }
        self.declare('j', "int", format!("pinned({value})"))
    }

    /// Works the atoms out here, and no later.
    pub fn pin(&mut self, atoms: &[Atom]) {
        for atom in atoms {
            let (name, ty) = (self.atom(atom), counter_type(atom.extent() as usize));
            if ty == "int" && !matches!(atom.kind(), AtomKind::Variable(_)) {
                let name = self.declare('j', ty, format!("pinned({name})"));
                self.scope().atoms.insert(atom.clone(), name);
            }
        }
    }

    /// Starts the roots' loads of this phase, as far as they fit in the registers.
    pub fn prefetch(&mut self, roots: &[Scalar], phase: Phase, registers: usize) {
        let reached = self.dag.reached(roots, |x| self.known(x).is_some());
        let early = Vec::from_iter(reached.into_iter().filter(|&x| self.dag.phase(x) == phase));
        let (mut left, mut chosen) = (registers, Vec::new());
        for run in self.load_runs(&early) {
            let size = (run.len() * self.dag.dtype(run[0]).size()).div_ceil(4);
            let Some(rest) = left.checked_sub(size) else { break };
            left = rest;
            chosen.extend(run);
        }
        self.define(&chosen);
    }

    fn known(&self, scalar: Scalar) -> Option<&String> {
        self.scopes.iter().find_map(|scope| scope.scalars.get(&scalar))
    }

    pub fn is_defined(&self, scalar: Scalar) -> bool {
        self.known(scalar).is_some()
    }

    /// Says that a variable of the kernel's own text has the scalar, until this scope ends.
    pub fn bind(&mut self, scalar: Scalar, name: String) {
        self.scope().scalars.insert(scalar, name);
    }

    /// The scalar as an operand. It is defined first if need be.
    pub fn name(&mut self, scalar: Scalar) -> String {
        if self.known(scalar).is_none() {
            self.define(&[scalar]);
        }
        self.known(scalar).expect("it was just defined").clone()
    }

    fn declare(&mut self, prefix: char, ty: &str, value: impl Display) -> String {
        let name = format!("{prefix}{}", self.names);
        self.names += 1;
        self.line(format!("const {ty} {name} = {value};"));
        name
    }

    fn scope(&mut self) -> &mut Scope {
        self.scopes.last_mut().expect("the kernel's own scope stays open")
    }

    /// The loads among the scalars, in runs that one access can make.
    fn load_runs(&self, scalars: &[Scalar]) -> Vec<Vec<Scalar>> {
        let loads = scalars.iter().filter_map(|&scalar| match self.dag.expr(scalar) {
            Expr::Load(Load { source, at, mask }) => {
                Some((scalar, Access { place: source, at, mask, dtype: self.dag.dtype(scalar) }))
            }
            _ => None,
        });
        runs(loads)
    }

    /// Defines scalars together, so that their loads can merge.
    pub fn define(&mut self, roots: &[Scalar]) {
        let missing = Vec::from_iter(self.dag.reached(roots, |x| self.known(x).is_some()));
        let runs = self.load_runs(&missing);
        let run_of: HashMap<_, _> =
            runs.iter().flat_map(|run| run.iter().map(move |&lane| (lane, run))).collect();
        for &scalar in &missing {
            match run_of.get(&scalar) {
                _ if self.known(scalar).is_some() => {}
                Some(run) => self.define_loads(run),
                None => {
                    let name = self.define_scalar(scalar);
                    self.scope().scalars.insert(scalar, name);
                }
            }
        }
        self.report_bad_indices(&missing);
    }

    /// The reports come after all the loads, since no load can move above a store.
    fn report_bad_indices(&mut self, scalars: &[Scalar]) {
        let mut tests: Vec<(&Fault, Vec<String>)> = Vec::new();
        for &scalar in scalars {
            let Expr::Checked { index, extent, fault } = self.dag.expr(scalar) else { continue };
            let test = format!("is_bad_index({}, {extent})", self.name(*index));
            match tests.iter_mut().find(|known| known.0 == fault) {
                Some(known) => known.1.push(test),
                None => tests.push((fault, vec![test])),
            }
        }
        for (fault, tests) in tests {
            let (status, code) = (self.signature.status(), self.signature.fault(fault));
            self.line(format!("if ({}) *{status} = *{code};", tests.join(" | ")));
        }
    }

    fn define_loads(&mut self, run: &[Scalar]) {
        let Expr::Load(load) = self.dag.expr(run[0]) else { unreachable!("a run is of loads") };
        self.tally.add_load(run.len() * self.dag.dtype(run[0]).size());
        let (pointer, at) =
            (self.signature.read(&self.dag.sources[load.source]), self.index(&load.at));
        let mask = (load.mask != Condition::ALWAYS).then(|| self.condition(&load.mask));
        if let [scalar] = *run {
            let ty = type_name(self.dag.dtype(scalar));
            let value = match mask {
                Some(mask) => format!("{mask} ? {pointer}[{at}] : {ty}{{}}"),
                None => format!("{pointer}[{at}]"),
            };
            let name = self.declare('t', ty, value);
            self.scope().scalars.insert(scalar, name);
            return;
        }
        let mask = mask.map_or(String::new(), |mask| format!(", {mask}"));
        let name =
            self.declare('v', "auto", format!("load<{}>({pointer} + ({at}){mask})", run.len()));
        for (lane, &scalar) in run.iter().enumerate() {
            self.scope().scalars.insert(scalar, format!("{name}.lane[{lane}]"));
        }
    }

    fn define_scalar(&mut self, scalar: Scalar) -> String {
        let (dag, dtype) = (self.dag, self.dag.dtype(scalar));
        let value = match *dag.expr(scalar) {
            Expr::Literal(bits) => return operators::literal(dtype, bits),
            Expr::Named(ref name) => return name.clone(),
            // Widening is short enough to read where it is used.
            Expr::Convert(x) if dag.dtype(x) != dag.dtype(x).arithmetic() => {
                return operators::convert(dag.dtype(x), dtype, &self.name(x));
            }
            Expr::Convert(x) | Expr::Narrow { x, .. } => {
                operators::convert(dag.dtype(x), dtype, &self.name(x))
            }
            Expr::HasNoFault => format!("*{} == 0", self.signature.status()),
            Expr::Position(ref index) => self.index(index),
            Expr::Holds(ref condition) => self.condition(condition),
            _ if self.avoids_branches
                && let Some((function, operands)) = operators::without_branch(dag, scalar) =>
            {
                let operands = Vec::from_iter(operands.into_iter().map(|x| self.name(x)));
                format!("{function}({})", operands.join(", "))
            }
            Expr::Unary(op, x) => operators::unary(op, dtype, &self.name(x)),
            Expr::Binary(op, a, b) => {
                operators::binary(op, dag.dtype(a), &self.name(a), &self.name(b))
            }
            Expr::Select(c, a, b) => {
                format!("{} ? {} : {}", self.name(c), self.name(a), self.name(b))
            }
            Expr::Call(function, x) => format!("{function}({})", self.name(x)),
            Expr::Checked { index, extent, .. } => {
                format!("wrapped_index({}, {extent})", self.name(index))
            }
            Expr::Load(_) => unreachable!("loads are defined in runs"),
        };
        self.declare('t', type_name(dtype), value)
    }

    pub fn index(&mut self, index: &Index) -> String {
        let mut terms = index.terms().to_vec();
        terms.sort_by_key(|term| (term.1 < 0, std::cmp::Reverse(term.1.abs())));
        let suffix = if is_wide(index) { "ll" } else { "" };
        let mut text = String::new();
        let mut append = |sign: i64, term: String| {
            let operator = match (text.is_empty(), sign < 0) {
                (true, false) => "",
                (true, true) => "-",
                (false, false) => " + ",
                (false, true) => " - ",
            };
            text += &format!("{operator}{term}");
        };
        for (atom, factor) in &terms {
            let name = self.atom(atom);
            match factor.abs() {
                1 if suffix.is_empty() => append(*factor, name),
                size => append(*factor, format!("{name} * {size}{suffix}")),
            }
        }
        if index.constant() != 0 || terms.is_empty() {
            append(index.constant(), index.constant().abs().to_string());
        }
        text
    }

    fn atom(&mut self, atom: &Atom) -> String {
        if let Some(name) = self.scopes.iter().find_map(|scope| scope.atoms.get(atom)) {
            return name.clone();
        }
        let mut unsigned = |x: &Index| {
            format!("{}({})", if is_wide(x) { "u64" } else { "unsigned" }, self.index(x))
        };
        let value = match atom.kind() {
            AtomKind::Variable(Variable::Named(name)) => return name.to_string(),
            AtomKind::Variable(_) => unreachable!("axes and counts are only for analysis"),
            AtomKind::Quotient(x, divisor) => format!("{} / {divisor}", unsigned(x)),
            AtomKind::Remainder(x, divisor) => format!("{} % {divisor}", unsigned(x)),
            AtomKind::Data { scalar, .. } | AtomKind::Count(scalar) => self.name(Scalar(*scalar)),
            AtomKind::Clamped(x) => {
                let ((least, greatest), last) = (x.bounds(), atom.extent() - 1);
                let (ty, mut value) = (if is_wide(x) { "i64" } else { "int" }, self.index(x));
                if least < 0 {
                    value = format!("maximum<{ty}>({value}, 0)");
                }
                if greatest > last { format!("minimum<{ty}>({value}, {last})") } else { value }
            }
        };
        // Not `i`: the 64th name would hide the type i64.
        let name = self.declare('j', counter_type(atom.extent() as usize), value);
        self.scope().atoms.insert(atom.clone(), name.clone());
        name
    }

    pub fn condition(&mut self, condition: &Condition) -> String {
        if let Some(holds) = condition.as_constant() {
            return holds.to_string();
        }
        let mut test = |index: &Index| {
            let varying = index.clone() - index.constant();
            if varying.terms().iter().all(|term| term.1 < 0) {
                format!("{} < {}", self.index(&(varying * -1i64)), index.constant() + 1)
            } else {
                format!("{} >= {}", self.index(&varying), -index.constant())
            }
        };
        condition.indices().iter().map(&mut test).collect::<Vec<_>>().join(" && ")
    }

    /// The load from global memory that a scalar is. A scalar input lies among the parameters instead.
    pub fn global_load(&self, scalar: Scalar) -> Option<&'d Load> {
        let Expr::Load(load) = self.dag.expr(scalar) else { return None };
        match self.dag.sources[load.source] {
            Source::Stored(View { buffer: Buffer::Input(x), .. }) if self.graph.is_scalar(x) => {
                None
            }
            _ => Some(load),
        }
    }

    /// The pointer and the mask of the one global load that reads just these scalars, if there is one.
    pub fn as_one_load(&mut self, lanes: &[Scalar]) -> Option<(String, String)> {
        let load = self.global_load(lanes[0])?;
        let is_distinct = lanes.iter().skip(1).all(|&lane| lane != lanes[0]);
        (is_distinct && self.load_runs(lanes) == [lanes]).then(|| {
            let pointer = self.signature.read(&self.dag.sources[load.source]);
            (format!("{pointer} + ({})", self.index(&load.at)), self.condition(&load.mask))
        })
    }

    /// The flag and the `x` of lanes that are each `select(flag, x, 0)`, with `x` in the lanes' own type.
    pub fn as_loads_or_zeros(&self, lanes: &[Scalar]) -> Option<(Scalar, Vec<Scalar>)> {
        let unconverted = |scalar| match *self.dag.expr(scalar) {
            Expr::Convert(x) | Expr::Narrow { x, .. } => x,
            _ => scalar,
        };
        let parts = lanes.iter().map(|&lane| match *self.dag.expr(unconverted(lane)) {
            Expr::Select(flag, x, zero) if *self.dag.expr(zero) == Expr::Literal(0) => {
                let is_exact = self.dag.dtype(x) == self.dag.dtype(lane).arithmetic();
                let x = unconverted(x);
                (is_exact && self.dag.dtype(x) == self.dag.dtype(lane)).then_some((flag, x))
            }
            _ => None,
        });
        let (flags, loads): (Vec<_>, Vec<_>) = parts.collect::<Option<_>>()?;
        flags.iter().all(|&flag| flag == flags[0]).then_some((flags[0], loads))
    }

    /// The f32 scalars that these narrow numbers are rounded from, if that can be done several at once.
    fn unrounded(&self, lanes: &[Scalar]) -> Option<Vec<Scalar>> {
        let dtype = self.dag.dtype(lanes[0]);
        let is_paired = lanes.len() > 1 && matches!(dtype, DType::F16 | DType::BF16);
        let function =
            |&lane: &Scalar| if let Expr::Call(name, _) = self.dag.expr(lane) { name } else { &"" };
        let is_alike = lanes.iter().all(|lane| function(lane) == function(&lanes[0]));
        let before = |&lane: &Scalar| match *self.dag.expr(lane) {
            Expr::Convert(x) | Expr::Narrow { x, .. } if is_paired => Some(x),
            Expr::Call("to_fp8", x) if is_alike && lanes.len() > 1 => Some(x),
            Expr::Call("nearest_u8" | "nearest_i8", x) if is_alike && lanes.len() > 2 => Some(x),
            _ => None,
        };
        lanes.iter().map(before).collect()
    }

    /// Defines what [`bits`](Self::bits) will need for each of the runs.
    pub fn define_runs(&mut self, runs: &[Vec<Scalar>]) {
        let roots = runs.iter().flat_map(|run| self.unrounded(run).unwrap_or_else(|| run.clone()));
        self.define(&Vec::from_iter(roots));
    }

    /// Scalars of one type, side by side. Where `mask` holds, a narrowing among them is checked for
    /// overflow by the end of the scope.
    pub fn bits(&mut self, lanes: &[Scalar], mask: &Condition) -> String {
        let bits = self.packed(lanes);
        if !lanes.iter().any(|&lane| matches!(self.dag.expr(lane), Expr::Narrow { .. })) {
            return bits;
        }
        if self.unchecked.iter().map(|run| run.lanes.len()).sum::<usize>() >= MAX_UNCHECKED {
            self.check_overflows();
        }
        let bits = if lanes.len() > 1 { self.declare('v', "auto", bits) } else { bits };
        let run = Unchecked { bits: bits.clone(), lanes: lanes.into(), mask: mask.clone() };
        self.unchecked.push(run);
        bits
    }

    /// One quick test of all the narrowed bits, and behind it the exact one of each element.
    pub fn check_overflows(&mut self) {
        let runs = std::mem::take(&mut self.unchecked);
        let Some(dtype) = runs.first().map(|run| self.dag.dtype(run.lanes[0])) else { return };
        let all_bits = Vec::from_iter(runs.iter().map(|run| &*run.bits)).join(", ");
        self.open(format!("if (any_not_finite<{dtype}>({all_bits}))"));
        for Unchecked { lanes, mask, .. } in &runs {
            let (mut wide, mut code) = (Vec::new(), String::new());
            for &lane in lanes {
                if let Expr::Narrow { x, fault, is_needed } = self.dag.expr(lane) {
                    wide.push(match is_needed.as_constant() {
                        Some(true) => self.name(*x),
                        _ => format!("{} ? {} : 0.0f", self.condition(is_needed), self.name(*x)),
                    });
                    code = self.signature.fault(fault);
                }
            }
            let (wide, status) = (wide.join(", "), self.signature.status());
            self.line_if(mask, format!("if (any_overflows<{dtype}>({wide})) *{status} = *{code};"));
        }
        self.close("");
    }

    fn packed(&mut self, lanes: &[Scalar]) -> String {
        let dtype = self.dag.dtype(lanes[0]);
        if let [scalar] = *lanes {
            return self.name(scalar);
        }
        let Some(wide) = self.unrounded(lanes) else {
            let names: Vec<_> = lanes.iter().map(|&lane| self.name(lane)).collect();
            let (ty, count) = (type_name(dtype), lanes.len());
            return format!("Vector<{ty}, {count}>{{{{{}}}}}.bits", names.join(", "));
        };
        if matches!(self.dag.expr(lanes[0]), Expr::Call("nearest_u8" | "nearest_i8", _)) {
            let names = Vec::from_iter(wide.iter().map(|&x| self.name(x)));
            let word = |four: &[String]| {
                format!("nearest_bytes<{}>({})", dtype == DType::I8, four.join(", "))
            };
            let words = Vec::from_iter(names.chunks(4).map(word));
            return format!("Words<{}>{{{{{}}}}}", words.len(), words.join(", "));
        }
        let narrow = if dtype == DType::U8 { "fp8" } else { dtype.name() };
        let mut pair = |pair: &[Scalar]| {
            format!("to_{narrow}_pair({}, {})", self.name(pair[0]), self.name(pair[1]))
        };
        let pairs = Vec::from_iter(wide.chunks(2).map(&mut pair));
        match (dtype, pairs.len(), pairs.join(", ")) {
            (DType::U8, count, pairs) => {
                format!("Vector<unsigned short, {count}>{{{{{pairs}}}}}.bits")
            }
            (_, count, pairs) => format!("Words<{count}>{{{{{pairs}}}}}"),
        }
    }

    /// Computes all the elements, and then stores them.
    pub fn store(&mut self, elements: &[Stored]) {
        let wanted = elements.iter().filter(|stored| stored.mask.as_constant() != Some(false));
        let runs = runs(wanted.map(|stored @ Stored { view, at, mask, .. }| {
            (stored, Access { place: view, at, mask, dtype: view.dtype })
        }));
        let lanes: Vec<Vec<_>> =
            runs.iter().map(|run| run.iter().map(|stored| stored.scalar).collect()).collect();
        self.define_runs(&lanes);
        for (run, lanes) in runs.iter().zip(&lanes) {
            let (pointer, at) = (self.signature.write(&run[0].view), self.index(&run[0].at));
            let bits = self.bits(lanes, &run[0].mask);
            let statement = match lanes.len() {
                1 => format!("{pointer}[{at}] = {bits};"),
                _ => format!("store({pointer} + ({at}), {bits});"),
            };
            self.line_if(&run[0].mask, statement);
            self.tally.add_bytes(lanes.len() * run[0].view.dtype.size());
        }
        self.check_overflows();
    }

    /// Opens a loop of `STEP` over `0..steps`.
    pub fn open_loop(&mut self, steps: usize, unroll: usize) {
        self.code.body += &format!("#pragma unroll {unroll}\n");
        self.open(format!("for ({} step = 0; step < {steps}; step++)", counter_type(steps)));
        self.tally.repeat(steps, unroll);
    }
}

/// Whether a partial sum of its terms may not fit an int.
fn is_wide(index: &Index) -> bool {
    let reaches = index.terms().iter().map(|(atom, f)| f.abs().saturating_mul(atom.extent()));
    reaches.fold(index.constant().abs(), i64::saturating_add) > i32::MAX.into()
}

fn counter_type(extent: usize) -> &'static str {
    if extent > i32::MAX as usize { "i64" } else { "int" }
}
