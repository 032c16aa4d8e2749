//! Loops and branches among a graph's kernels, and the kernels of one thread that steer them.

use std::ops::Range;

use graphshot_ir::{DType, Origin};

use super::kernel::{Kernel, Launch};
use super::operators::type_name;
use super::parts::{Parts, WAIT};
use super::signature::Parameter;
use crate::layout::{Buffer, View};
use crate::schedule::Arena;

/// A loop, which has one body, or a branch, which has two.
#[derive(Clone)]
pub struct Nested {
    pub condition: usize,
    pub bodies: Vec<Body>,
}

#[derive(Clone)]
pub struct Body {
    pub kernels: Vec<Kernel>,
    /// The temporaries that no other code sees. `arena` places them within `scratch`.
    pub own: Range<usize>,
    pub arena: Arena,
    pub scratch: Buffer,
}

impl Nested {
    /// What stands for it in a list of kernels. Since it writes `test`, it follows that one's readers,
    /// among which is the kernel that sets its condition.
    pub fn into_kernel(self, label: &str, origin: &Origin, test: Buffer) -> Kernel {
        let mut whole = Kernel::of_parts(label, Parts::default(), Launch::new(0, 0));
        whole.origins = origin.nodes.iter().map(|name| name.to_string()).collect();
        whole.writes.push(flag(test));
        for Body { kernels, own, arena, scratch } in &self.bodies {
            let note = |all: &mut Vec<View>, views: &[View]| {
                for view in views.iter().filter(|view| !is_among(view.buffer, own)) {
                    if !all.contains(view) {
                        all.push(view.clone());
                    }
                }
            };
            for kernel in kernels {
                note(&mut whole.reads, &kernel.reads);
                note(&mut whole.writes, &kernel.writes);
            }
            if arena.bytes > 0 {
                whole.writes.push(View::dense(*scratch, DType::U8, &[arena.bytes as usize], &[0]));
            }
        }
        Kernel { nested: Some(self), ..whole }
    }
}

fn is_among(buffer: Buffer, temporaries: &Range<usize>) -> bool {
    matches!(buffer, Buffer::Temporary(index) if temporaries.contains(&index))
}

pub(super) fn flag(buffer: Buffer) -> View {
    View::dense(buffer, DType::Bool, &[], &[])
}

pub fn choose_side(test: Buffer, condition: usize) -> Kernel {
    let mut script = Script::new("choose a side", condition);
    script.read("test", test, DType::Bool);
    script.line("set_condition(condition, *test);");
    script.finish()
}

/// The bookkeeping of a loop.
pub struct Trips {
    pub condition: usize,
    /// How often the body has run, and whether that is odd.
    pub count: Buffer,
    pub is_odd: Buffer,
    /// For each repeat of the body in a trip, whether it runs, and last whether another trip does.
    pub flags: Vec<Buffer>,
    /// They must be zero when the loop starts.
    pub counters: Vec<Buffer>,
    pub limit: usize,
    /// What to report at the limit.
    pub fault: String,
    pub has_inner_control: bool,
}

impl Trips {
    pub fn start(&self, test: Buffer) -> Kernel {
        let mut script = Script::new("start a loop", self.condition);
        script.read("test", test, DType::Bool);
        self.declare(&mut script);
        script.line("*count = 0;");
        script.line("*is_odd = false;");
        (0..self.flags.len()).for_each(|i| script.line(&format!("*flag{i} = {};", i == 0)));
        for (i, &counter) in self.counters.iter().enumerate() {
            script.write(&format!("counter{i}"), counter, DType::I32);
            script.line(&format!("*counter{i} = 0;"));
        }
        script.line("set_condition(condition, *test);");
        script.finish()
    }

    /// The body may have run past the limit by now, but then the run fails all the same.
    pub fn end_trip(&self) -> Kernel {
        let Self { limit, fault, .. } = self;
        let (mut script, last) = (Script::new("end a trip", self.condition), self.flags.len() - 1);
        self.declare(&mut script);
        script.parameter("unsigned*", "status", Parameter::Status);
        script.parameter("const unsigned*", "fault", Parameter::Fault(fault.clone()));
        let repeats: String = (0..last).map(|i| format!(" + *flag{i}")).collect();
        script.line(&format!("const i64 done = *count{repeats};"));
        script.line(&format!(
            "const bool goes_on = *flag{last}, is_over = done + goes_on > {limit}ll;"
        ));
        script.line("*count = done;");
        script.line("*is_odd = done % 2 == 1;");
        (1..=last).for_each(|i| script.line(&format!("*flag{i} = false;")));
        script.line("if (is_over) *status = *fault;");
        // Once an inner loop has failed, the outer one must not send it to its limit on every trip.
        let is_sound = if self.has_inner_control { " && *status == 0" } else { "" };
        script.line(&format!("set_condition(condition, goes_on && !is_over{is_sound});"));
        script.finish()
    }

    fn declare(&self, script: &mut Script) {
        script.write("count", self.count, DType::I64);
        script.write("is_odd", self.is_odd, DType::Bool);
        for (i, &flag) in self.flags.iter().enumerate() {
            script.write(&format!("flag{i}"), flag, DType::Bool);
        }
    }
}

/// A kernel of one thread that sets a condition.
struct Script(Kernel);

impl Script {
    fn new(label: &str, condition: usize) -> Self {
        let parts = Parts { body: WAIT.into(), ..Parts::default() };
        let mut script = Self(Kernel::of_parts(label, parts, Launch::new(1, 1)));
        script.parameter("Condition", "condition", Parameter::Condition(condition));
        script
    }

    fn parameter(&mut self, ty: &str, name: &str, parameter: Parameter) {
        self.0.parts.parameters.push((ty.into(), name.into()));
        self.0.parameters.push(parameter);
    }

    fn read(&mut self, name: &str, buffer: Buffer, dtype: DType) {
        self.parameter(&format!("{}*", type_name(dtype)), name, Parameter::Buffer(buffer));
        self.0.reads.push(View::dense(buffer, dtype, &[], &[]));
    }

    fn write(&mut self, name: &str, buffer: Buffer, dtype: DType) {
        self.read(name, buffer, dtype);
        self.0.writes.push(View::dense(buffer, dtype, &[], &[]));
    }

    fn line(&mut self, line: &str) {
        self.0.parts.body += &format!("  {line}\n");
    }

    fn finish(self) -> Kernel {
        Kernel { text: self.0.parts.text(&self.0.entry, &self.0.launch), ..self.0 }
    }
}
