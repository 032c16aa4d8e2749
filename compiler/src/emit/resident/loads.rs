//! The loads from global memory that a resident loop makes before it needs them.

use graphshot_ir::DType;

use crate::element::{Dag, Expr, STEP, Scalar, VECTOR_BYTES};
use crate::emit::{Printer, type_name};
use crate::index::{Index, Variable};
use crate::optimize::resident::Design;

const REGISTERS_AHEAD: usize = 16;
/// The floats that move to and from shared memory together.
const LANES: usize = VECTOR_BYTES / size_of::<f32>();

#[derive(Default)]
pub struct EarlyLoads {
    /// Those that are the same on every trip: in registers, and in the thread's own shared memory.
    pub fixed: Vec<Scalar>,
    pub parked: Vec<Scalar>,
    /// Those whose address is known a trip ahead.
    ahead: Vec<Scalar>,
}

impl EarlyLoads {
    /// The block has `room` for so many more bytes of shared memory.
    pub fn new(dag: &Dag, roots: &[Scalar], design: &Design, room: usize) -> Self {
        let (mut loads, mut spare, mut spare_ahead) =
            (Self::default(), design.spare_registers, REGISTERS_AHEAD);
        let most_parked = room / (design.threads() * VECTOR_BYTES) * LANES;
        for scalar in dag.reached(roots, |_| false).into_iter().filter(|&x| dag.is_plain_load(x)) {
            let Expr::Load(load) = dag.expr(scalar) else { continue };
            let moves = |index: &Index| index.pace(Variable::Named(STEP)) > 0.0;
            let is_fixed = !moves(&load.at) && !load.mask.indices().iter().any(moves);
            let (list, left) = match is_fixed {
                true => (&mut loads.fixed, &mut spare),
                false => (&mut loads.ahead, &mut spare_ahead),
            };
            if let Some(rest) = left.checked_sub(dag.dtype(scalar).size().div_ceil(4)) {
                *left = rest;
                list.push(scalar);
            } else if is_fixed && design.parks_weights && dag.dtype(scalar) == DType::F32 {
                loads.parked.push(scalar);
            }
        }
        loads.parked.truncate(most_parked.min(loads.parked.len() / LANES * LANES));
        loads
    }

    /// Fills the shared memory from the byte `start` on, and returns the bytes that this takes.
    pub fn park(&self, out: &mut Printer, threads: usize, start: usize) -> usize {
        if self.parked.is_empty() {
            return 0;
        }
        out.line(format!("float* const parked = reinterpret_cast<float*>(block_memory + {start}) + thread * {LANES};"));
        out.open("");
        out.define(&self.parked);
        for (at, lanes) in self.parked.chunks(LANES).enumerate() {
            let lanes = Vec::from_iter(lanes.iter().map(|&lane| out.name(lane))).join(", ");
            let offset = at * threads * LANES;
            out.line(format!(
                "store(parked + {offset}, Vector<float, {LANES}>{{{{{lanes}}}}}.bits);"
            ));
        }
        out.close("");
        for (at, &load) in self.parked.iter().enumerate() {
            let (offset, lane) = (at / LANES * threads * LANES, at % LANES);
            out.bind(load, format!("load<{LANES}>(parked + {offset}).lane[{lane}]"));
        }
        self.parked.len() * threads * size_of::<f32>()
    }

    pub fn before_the_loop(&self, out: &mut Printer) {
        for (at, &load) in self.ahead.iter().enumerate() {
            out.line(format!("{} ahead{at};", type_name(out.dag.dtype(load))));
        }
        self.load_ahead(out, "0");
    }

    pub fn start_a_trip(&self, out: &mut Printer, trips: usize) {
        if self.ahead.is_empty() {
            return;
        }
        (0..self.ahead.len()).for_each(|at| out.line(format!("const auto now{at} = ahead{at};")));
        out.line(format!("const auto later = step + (step < {});", trips - 1));
        self.load_ahead(out, "later");
        self.ahead.iter().enumerate().for_each(|(at, &load)| out.bind(load, format!("now{at}")));
    }

    fn load_ahead(&self, out: &mut Printer, trip: &str) {
        if self.ahead.is_empty() {
            return;
        }
        out.open("");
        out.line(format!("const auto step = {trip};"));
        out.define(&self.ahead);
        for (at, &load) in self.ahead.iter().enumerate() {
            let name = out.name(load);
            out.line(format!("ahead{at} = {name};"));
        }
        out.close("");
    }
}
