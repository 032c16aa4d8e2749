//! The kernels of one thread that steer loops and branches.

use graphshot_ir::DType;

use super::operators::type_name;
use super::{Code, Kernel, Parameter, Recipe};
use crate::analysis::Induction;
use crate::element::{Buffer, Fault, View};
use crate::select::Launch;

pub fn flag(buffer: Buffer) -> View {
    View::dense(buffer, DType::Bool, &[], &[])
}

pub fn choose_side(test: Buffer, condition: usize) -> Kernel {
    let mut script = Script::new("choose a side", condition);
    script.read("test", test, DType::Bool);
    script.line("set_condition(condition, *test);");
    script.0
}

/// The bookkeeping of a loop.
pub struct Trips {
    pub condition: usize,
    /// How often the body has run.
    pub count: Buffer,
    /// Phase `i` holds if that count is `i + 1`, modulo the period in which the buffers rotate.
    pub phases: Vec<Buffer>,
    /// For each repeat of the body in a trip, whether it runs, and last whether another trip does.
    pub flags: Vec<Buffer>,
    /// The counts of finished blocks, which must be zero when the loop starts.
    pub counters: Vec<Buffer>,
    pub limit: usize,
    pub name: String,
    /// Whether the body may hold a loop that can reach its limit.
    pub may_fail_within: bool,
}

impl Trips {
    pub fn start(&self, test: Buffer) -> Kernel {
        let mut script = Script::new("start a loop", self.condition);
        script.read("test", test, DType::Bool);
        self.declare(&mut script);
        script.line("*count = 0;");
        (0..self.phases.len()).for_each(|i| script.line(&format!("*phase{i} = false;")));
        (0..self.flags.len()).for_each(|i| script.line(&format!("*flag{i} = {};", i == 0)));
        for (i, &counter) in self.counters.iter().enumerate() {
            script.write(&format!("counter{i}"), counter, DType::I32);
            script.line(&format!("*counter{i} = 0;"));
        }
        script.line("set_condition(condition, *test);");
        script.0
    }

    /// The body may have run past the limit by now, but then the run fails all the same.
    pub fn end_trip(&self) -> Kernel {
        let (limit, fault) =
            (self.limit, Fault::Limit { name: self.name.clone(), trips: self.limit });
        let (mut script, last) = (Script::new("end a trip", self.condition), self.flags.len() - 1);
        self.declare(&mut script);
        script.0.add_parameter("unsigned*", "status", Parameter::Status);
        let fault = Parameter::Constant { piece: 0, recipe: Recipe::Fault(fault) };
        script.0.add_parameter("const unsigned*", "fault", fault);
        let repeats: String = (0..last).map(|i| format!(" + *flag{i}")).collect();
        script.line(&format!("const i64 done = *count{repeats};"));
        script.line(&format!(
            "const bool goes_on = *flag{last}, is_over = done + goes_on > {limit}ll;"
        ));
        script.line("*count = done;");
        let period = self.phases.len() + 1;
        (1..period)
            .for_each(|i| script.line(&format!("*phase{} = done % {period} == {i};", i - 1)));
        (1..=last).for_each(|i| script.line(&format!("*flag{i} = false;")));
        script.line("if (is_over) *status = *fault;");
        // Once an inner loop has failed, the outer one must not send it to its limit on every trip.
        let is_sound = if self.may_fail_within { " && *status == 0" } else { "" };
        script.line(&format!("set_condition(condition, goes_on && !is_over{is_sound});"));
        script.0
    }

    fn declare(&self, script: &mut Script) {
        script.write("count", self.count, DType::I64);
        for (stem, buffers) in [("phase", &self.phases), ("flag", &self.flags)] {
            for (i, &buffer) in buffers.iter().enumerate() {
                script.write(&format!("{stem}{i}"), buffer, DType::Bool);
            }
        }
    }
}

/// The bookkeeping of a counted loop, whose WHILE node takes a stride of its trips at a time.
pub struct Strides {
    pub condition: usize,
    /// The trips that are done, and all that the node takes.
    pub count: Buffer,
    pub trips: usize,
    pub stride: usize,
    pub counters: Vec<(Buffer, DType, Induction)>,
    pub may_fail_within: bool,
}

impl Strides {
    pub fn start(&self) -> Kernel {
        let mut script = self.advance("start a loop", "0");
        script.line("set_condition(condition, true);");
        script.0
    }

    pub fn end_stride(&self) -> Kernel {
        let mut script = self.advance("end a trip", &format!("*count + {}", self.stride));
        script.0.add_parameter("unsigned*", "status", Parameter::Status);
        let is_sound = if self.may_fail_within { " && *status == 0" } else { "" };
        script.line(&format!("set_condition(condition, done < {}ll{is_sound});", self.trips));
        script.0
    }

    fn advance(&self, label: &str, done: &str) -> Script {
        let mut script = Script::new(label, self.condition);
        script.write("count", self.count, DType::I64);
        script.line(&format!("const i64 done = *count = {done};"));
        for (i, &(buffer, dtype, Induction { start, step })) in self.counters.iter().enumerate() {
            script.write(&format!("counter{i}"), buffer, dtype);
            script.line(&format!("*counter{i} = {start}ll + done * {step}ll;"));
        }
        script
    }
}

/// A kernel of one thread that sets a condition.
struct Script(Kernel);

impl Script {
    fn new(label: &str, condition: usize) -> Self {
        let mut script = Self(Kernel::of_code(label, Code::default(), Launch::new(1, 1)));
        script.0.add_parameter("Condition", "condition", Parameter::Condition(condition));
        script
    }

    fn read(&mut self, name: &str, buffer: Buffer, dtype: DType) {
        self.0.add_parameter(&format!("{}*", type_name(dtype)), name, Parameter::Buffer(buffer));
        self.0.reads.push(View::dense(buffer, dtype, &[], &[]));
    }

    fn write(&mut self, name: &str, buffer: Buffer, dtype: DType) {
        self.read(name, buffer, dtype);
        self.0.writes.push(View::dense(buffer, dtype, &[], &[]));
    }

    fn line(&mut self, line: &str) {
        self.0.code.body += &format!("  {line}\n");
    }
}
