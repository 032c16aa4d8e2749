//! If, Loop and Scan.

use std::mem::discriminant;

use graphshot_ir::{Binary, DEFAULT_TRIP_LIMIT, DType};

use super::{Scope, Slot, Walk, is_unknown};
use crate::onnx::counts::Size;
use crate::onnx::error::{Lowered, invalid, require, unsupported};
use crate::onnx::ops::Control;
use crate::onnx::proto::{self, AttributeKind};
use crate::onnx::regions::{self, Loop};
use crate::onnx::site::{NamedAttribute, Site};
use crate::onnx::val::{Built, Val, axis_among};

/// Exporters write a count from here up to mean that there is none.
const UNBOUNDED: i64 = i32::MAX as i64;

/// None where a problem in a body has left them unknown.
type Results<'a> = Lowered<Option<Vec<Val<'a>>>>;

impl<'m> Walk<'m> {
    pub(super) fn control<'a>(
        &mut self,
        scope: &mut Scope<'m>,
        kind: Control,
        s: Site<'a>,
        attributes: &[NamedAttribute<'m>],
        slots: &[Slot<'m>],
    ) -> Lowered<Vec<Slot<'m>>> {
        let optional_graph = |name: &str| -> Lowered<_> {
            s.attribute(name, AttributeKind::Graph)?;
            let found = attributes.iter().find(|(key, _)| *key == name);
            Ok(found.and_then(|found| found.1.graph.as_ref()))
        };
        let graph = |name: &str| optional_graph(name)?.ok_or(invalid!("it has no {name}"));
        let ready = |values: Option<Vec<Val>>| {
            Vec::from_iter(values.into_iter().flatten().map(|x| Slot::Ready(x.value)))
        };
        let carried = slots.get(2..).unwrap_or_default();
        let results = match kind {
            Control::If if s.input(0)?.is_constant() => {
                let taken = if s.known_float(0)? != 0.0 { "then_branch" } else { "else_branch" };
                self.inline(scope, graph(taken)?, &[])?
            }
            Control::If => self.branch(scope, s, [graph("then_branch")?, graph("else_branch")?])?,
            Control::Loop if carried.iter().any(|slot| !matches!(slot, Slot::Ready(_))) => {
                self.unroll(scope, s, graph("body")?, carried)?
            }
            Control::Loop => {
                let (body, before) = (graph("body")?, self.problems.len());
                let checks = s.builder.open_checks();
                match self.repeat(scope, s, body) {
                    Ok(Some(results)) => ready(Some(results)),
                    refused => {
                        s.builder.close_checks(checks)?;
                        match self.unroll_instead(scope, s, body, carried, before) {
                            Some(results) => results,
                            None => ready(refused?),
                        }
                    }
                }
            }
            Control::Scan => ready(self.scan(scope, s, graph("body")?)?),
            Control::SequenceMap => self.map_sequence(scope, graph("body")?, slots)?,
            Control::FlexAttention => {
                let changes = [optional_graph("score_mod")?, optional_graph("prob_mod")?];
                self.flex_attention(scope, s, changes)?
            }
        };
        let has_failed = results.is_empty() && !self.problems.is_empty();
        let fits = has_failed || results.len() == s.node.outputs.len();
        require!(fits, "its body has another number of outputs");
        Ok(results)
    }

    /// A subgraph sees the names around it, and its own end with it.
    pub(super) fn inline(
        &mut self,
        scope: &mut Scope<'m>,
        graph: &'m proto::Graph,
        inputs: &[Slot<'m>],
    ) -> Lowered<Vec<Slot<'m>>> {
        require!(inputs.len() == graph.inputs.len(), "its body must take {} inputs", inputs.len());
        self.count_visit()?;
        let (outer, origin) = (scope.slots.clone(), self.builder.graph.borrow().origin().clone());
        scope.store(&graph.initializers);
        let names = graph.inputs.iter().map(|input| input.name.as_str());
        scope.slots.extend(names.zip(inputs.iter().copied()));
        let outputs: Vec<_> = graph.outputs.iter().map(|output| output.name.as_str()).collect();
        scope.depth += 1;
        let results = self.run(scope, &graph.nodes, &outputs);
        scope.depth -= 1;
        scope.slots = outer;
        self.builder.graph.borrow_mut().set_origin(origin);
        Ok(results)
    }

    /// A loop's body, which is to become a region, and so deals in tensors.
    fn body<'a>(
        &mut self,
        scope: &mut Scope<'m>,
        s: Site<'a>,
        graph: &'m proto::Graph,
        trip: Val,
        inputs: &[Val],
    ) -> Results<'a> {
        let inputs = Vec::from_iter(inputs.iter().map(|input| Slot::Ready(input.value)));
        s.builder.streams.borrow_mut().trips.push(trip.value);
        let results = self.inline(scope, graph, &inputs);
        s.builder.streams.borrow_mut().trips.pop();
        let known = |slot: Slot| (!matches!(slot, Slot::Unknown)).then(|| slot.tensor(s.builder));
        results?.into_iter().map(known).collect::<Option<Lowered<_>>>().transpose()
    }

    fn branch(
        &mut self,
        scope: &mut Scope<'m>,
        s: Site,
        sides: [&'m proto::Graph; 2],
    ) -> Lowered<Vec<Slot<'m>>> {
        let first = s.builder.value_count();
        let mut side = |graph| -> Lowered<_> {
            let checks = s.builder.open_checks();
            Ok((self.inline(scope, graph, &[])?, s.builder.close_checks(checks)?))
        };
        let (a, b) = (side(sides[0])?, side(sides[1])?);
        let (sides, checks) = ([a.0, b.0], [a.1, b.1]);
        if sides.iter().any(|side| is_unknown(side)) {
            return Ok(Vec::new());
        }
        require!(sides[0].len() == sides[1].len(), "its sides differ in their number of outputs");
        let structure = |&slot: &Slot<'m>| (discriminant(&slot), self.tensors(slot).len());
        if sides[0].iter().zip(&sides[1]).any(|(a, b)| structure(a) != structure(b)) {
            return Err(unsupported!(
                "its sides give sequences or optionals that differ in structure. If an input \
                 decides it, choose a side with --set INPUT=VALUE"
            ));
        }
        let [then, otherwise] = sides.each_ref().map(|side| {
            let values = side.iter().flat_map(|&slot| self.tensors(slot));
            Vec::from_iter(values.map(|value| s.builder.val(value)))
        });
        if then.is_empty() {
            return Ok(sides[0].clone());
        }
        let mut chosen =
            regions::counted_branch(s.input(0)?, first, [then, otherwise], checks)?.into_iter();
        let rebuild = |&slot: &Slot<'m>| {
            let tensors = Vec::from_iter(chosen.by_ref().take(self.tensors(slot).len()));
            match slot {
                Slot::Ready(_) => Ok(Slot::Ready(tensors[0].value)),
                Slot::Sequence { .. } => self.sequence(&tensors),
                empty => Ok(empty),
            }
        };
        sides[0].iter().map(rebuild).collect()
    }

    fn repeat<'a>(
        &mut self,
        scope: &mut Scope<'m>,
        s: Site<'a>,
        body: &'m proto::Graph,
    ) -> Results<'a> {
        let known_count = s.optional(0).filter(|count| count.is_constant()).map(|_| s.known_int(0));
        let known_count = known_count.transpose()?.filter(|&count| count < UNBOUNDED);
        let ranged_count = match s.optional(0).filter(|count| !count.is_constant()) {
            Some(count) => count.reshape(&[])?.evaluate_sizes()?.pop(),
            None => None,
        };
        let ranged_count = ranged_count.filter(|x| !x.depends_on_data()).map(|x| x.max(&0.into()));
        let always = s.builder.scalar(DType::Bool, 1.0);
        let first_test = s.optional(1).unwrap_or(always).reshape(&[])?;
        let starts =
            (2..s.inputs.len()).map(|index| s.input(index)).collect::<Lowered<Vec<_>>>()?;

        let (repeated, carried) = Loop::new(s.builder, &starts)?;
        // The body runs only while its condition holds.
        let inputs = [&[repeated.trip, always], &carried[..]].concat();
        let Some(outputs) = self.body(scope, s, body, repeated.trip, &inputs)? else {
            return Ok(None);
        };
        require!(
            outputs.len() > starts.len(),
            "its body must give a condition and each carried value"
        );
        let (next, slices) = outputs[1..].split_at(starts.len());
        let next_test = if s.optional(1).is_some() { outputs[0].reshape(&[])? } else { always };

        let holds =
            |test: Val| test.is_constant() && test.evaluate().is_ok_and(|x| x.to_f64() == [1.0]);
        let known_count = known_count.map(|count| count.max(0) as usize);
        let length = known_count.map(Size::from).or(ranged_count);
        if let Some(length) = length.filter(|_| holds(first_test) && holds(next_test)) {
            let slices = Vec::from_iter(slices.iter().map(|&slice| (slice, repeated.trip)));
            return repeated.scan(&length, next, &slices).map(Some);
        }
        if (starts.len()..s.node.outputs.len()).any(|index| s.wants_output(index)) {
            return Err(unsupported!(
                "the length of its scan outputs depends on the data. Carry a tensor of the greatest length instead"
            ));
        }
        let counted = |test: Val<'a>, done: Val<'a>| match s.optional(0) {
            Some(count) => done.binary(Binary::Lt, count.reshape(&[])?)?.binary(Binary::And, test),
            None => Ok(test),
        };
        let tests = [
            counted(first_test, repeated.trip.like(0.0))?,
            counted(next_test, repeated.trip.plus(1.0)?)?,
        ];
        let mut results =
            repeated.finish(tests, next, known_count.unwrap_or(DEFAULT_TRIP_LIMIT).max(1))?;
        // Nothing reads the scan outputs.
        results.extend(slices.iter().map(|_| always));
        Ok(Some(results))
    }

    fn scan<'a>(
        &mut self,
        scope: &mut Scope<'m>,
        s: Site<'a>,
        body: &'m proto::Graph,
    ) -> Results<'a> {
        if s.opset < 9 {
            return Err(unsupported!("before opset 9 it has a batch axis. Export the model again"));
        }
        let inputs =
            (0..s.inputs.len()).map(|index| s.input(index)).collect::<Lowered<Vec<_>>>()?;
        let states = inputs.len().checked_sub(s.count("num_scan_inputs")?);
        let (starts, scanned) = inputs.split_at(states.ok_or(invalid!("it has too few inputs"))?);
        let setting = |name, at: usize| -> Lowered<i64> {
            Ok(s.ints(name)?.and_then(|all| all.get(at).copied()).unwrap_or(0))
        };
        let axis = |at: usize| scanned[at].axis(setting("scan_input_axes", at)?);
        let length = scanned[0].size(axis(0)?);
        if length.is(0) {
            return Err(unsupported!("it scans an empty axis"));
        }

        let (repeated, mut given) = Loop::new(s.builder, starts)?;
        let trip = repeated.trip;
        let position = |name, at| -> Built<'a> {
            if setting(name, at)? == 0 {
                Ok(trip)
            } else {
                s.builder.value_of(&(length.clone() - 1))?.minus(trip)
            }
        };
        for (at, x) in scanned.iter().enumerate() {
            s.builder.require_equal(
                &x.size(axis(at)?),
                &length,
                "its scan inputs differ in length",
            )?;
            given.push(x.gather(axis(at)?, position("scan_input_directions", at)?)?);
        }
        let Some(outputs) = self.body(scope, s, body, trip, &given)? else {
            return Ok(None);
        };
        let (next, slices) = outputs
            .split_at_checked(starts.len())
            .ok_or(invalid!("its body must give each state"))?;
        let place = |(at, &x)| Ok((x, position("scan_output_directions", at)?));
        let placed = slices.iter().enumerate().map(place);
        let mut results = repeated.scan(&length, next, &placed.collect::<Lowered<Vec<_>>>()?)?;
        for (at, stack) in results[starts.len()..].iter_mut().enumerate() {
            let mut order = Vec::from_iter(1..stack.rank());
            order.insert(axis_among(setting("scan_output_axes", at)?, stack.rank())?, 0);
            *stack = stack.transpose(&order)?;
        }
        Ok(Some(results))
    }
}
