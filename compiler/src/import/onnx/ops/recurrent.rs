//! RNN, GRU and LSTM, as loops. The inputs' part of every step is one product before the loop.

use graphshot_ir::{Binary, DType, Unary};

use super::Results;
use super::integer::Factor;
use super::quantize::Grid;
use crate::onnx::counts::{Size, sizes_of};
use crate::onnx::error::{Lowered, invalid, require, unsupported};
use crate::onnx::proto::AttributeKind;
use crate::onnx::regions::Loop;
use crate::onnx::site::Site;
use crate::onnx::val::{Built, Val};

const WEIGHTS: usize = 1;
const RECURRENCE: usize = 2;
const BIAS: usize = 3;
const LENGTHS: usize = 4;
const FIRST_STATE: usize = 5;
const PEEPHOLES: usize = 7;
/// The scale and the zero point of the weights, and then those of the recurrence.
const FIRST_GRID: usize = 8;

struct Kind {
    gates: usize,
    states: usize,
    activations: &'static [&'static str],
    matrix: ReadMatrix,
    /// The axis of the recurrence that has the extent of a state.
    hidden_axis: usize,
    /// From the inputs' part of the gates and the states, to the next states.
    step: for<'a> fn(&Cell<'a>, Val<'a>, &[Val<'a>]) -> Results<'a>,
}

/// One direction.
struct Cell<'a> {
    s: Site<'a>,
    direction: usize,
    hidden: usize,
    activations: Vec<Unary>,
    recurrence: Matrix<'a>,
    recurrent_bias: Val<'a>,
}

/// One direction's weights, with a row for each element of each gate.
#[derive(Clone, Copy)]
struct Matrix<'a> {
    rows: Val<'a>,
    /// Of each row, if they are quantized.
    scales: Option<Val<'a>>,
}

/// Reads the matrix of an input and a direction, which must have this shape.
type ReadMatrix = for<'a> fn(Site<'a>, usize, usize, [usize; 2]) -> Lowered<Matrix<'a>>;

impl<'a> Matrix<'a> {
    /// `x` times `count` of the rows.
    fn project(self, x: Val<'a>, first: usize, count: usize) -> Built<'a> {
        let columns = self.rows.slice(0, first, 1, count)?.swap_axes(0, 1)?;
        let Some(scales) = self.scales else { return x.matmul(columns) };
        Factor::dynamic(x)?
            .matmul(Factor { steps: columns, scale: scales.slice(0, first, 1, count)? })
    }
}

fn float_matrix(s: Site, index: usize, direction: usize, shape: [usize; 2]) -> Lowered<Matrix> {
    Ok(Matrix { rows: of_direction(s, index, direction, &shape)?, scales: None })
}

/// The file has these transposed.
fn quantized_matrix(s: Site, index: usize, direction: usize, shape: [usize; 2]) -> Lowered<Matrix> {
    let grid = Grid::at(s, FIRST_GRID + 2 * (index - WEIGHTS))?;
    let grid = grid.map(|all| all.slice(all.axis(0)?, direction, 1, 1))?;
    let factor = Factor::right(of_direction(s, index, direction, &[shape[1], shape[0]])?, grid)?;
    let scales = factor.scale.broadcast(&[1, shape[0]])?.squeeze(&[0])?;
    Ok(Matrix { rows: factor.steps.swap_axes(0, 1)?, scales: Some(scales) })
}

const RNN: Kind = Kind {
    gates: 1,
    states: 1,
    activations: &["Tanh"],
    matrix: float_matrix,
    hidden_axis: 2,
    step: rnn_step,
};
const LSTM: Kind =
    Kind { gates: 4, states: 2, activations: &["Sigmoid", "Tanh", "Tanh"], step: lstm_step, ..RNN };

pub fn rnn(s: Site) -> Results {
    layer(s, &RNN)
}

pub fn gru(s: Site) -> Results {
    layer(s, &Kind { gates: 3, activations: &["Sigmoid", "Tanh"], step: gru_step, ..RNN })
}

pub fn lstm(s: Site) -> Results {
    layer(s, &LSTM)
}

/// The inputs are quantized with one range for the whole sequence, and the state anew at each step.
pub fn quantized_lstm(s: Site) -> Results {
    layer(s, &Kind { matrix: quantized_matrix, hidden_axis: 1, ..LSTM })
}

fn rnn_step<'a>(cell: &Cell<'a>, x: Val<'a>, states: &[Val<'a>]) -> Results<'a> {
    Ok(vec![cell.activate(0, x.plus(cell.recur(states[0], 0, 1)?)?)?])
}

fn gru_step<'a>(cell: &Cell<'a>, x: Val<'a>, states: &[Val<'a>]) -> Results<'a> {
    let (h, resets_late) = (states[0], cell.s.flag("linear_before_reset", false)?);
    let recurrent = cell.recur(h, 0, if resets_late { 3 } else { 2 })?;
    let gate = |index| cell.activate(0, cell.gate(x, index)?.plus(cell.gate(recurrent, index)?)?);
    let (update, reset) = (gate(0)?, gate(1)?);
    let remembered = match resets_late {
        true => reset.times(cell.gate(recurrent, 2)?)?,
        false => cell.recur(reset.times(h)?, 2, 1)?,
    };
    let candidate = cell.activate(1, cell.gate(x, 2)?.plus(remembered)?)?;
    Ok(vec![update.like(1.0).minus(update)?.times(candidate)?.plus(update.times(h)?)?])
}

fn lstm_step<'a>(cell: &Cell<'a>, x: Val<'a>, states: &[Val<'a>]) -> Results<'a> {
    let gates = x.plus(cell.recur(states[0], 0, 4)?)?;
    let gate = |index, memory: Val<'a>| {
        let mut sum = cell.gate(gates, index)?;
        if cell.s.optional(PEEPHOLES).is_some() {
            let peepholes = of_direction(cell.s, PEEPHOLES, cell.direction, &[3 * cell.hidden])?;
            sum = sum.plus(cell.gate(peepholes, index)?.times(memory)?)?;
        }
        cell.activate(0, sum)
    };
    let input = gate(0, states[1])?;
    let forget = match cell.s.flag("input_forget", false)? {
        true => input.like(1.0).minus(input)?,
        false => gate(2, states[1])?,
    };
    let candidate = cell.activate(1, cell.gate(gates, 3)?)?;
    let memory = forget.times(states[1])?.plus(input.times(candidate)?)?;
    Ok(vec![gate(1, memory)?.times(memory.unary(cell.activations[2])?)?, memory])
}

impl<'a> Cell<'a> {
    fn gate(&self, all: Val<'a>, index: usize) -> Built<'a> {
        all.slice(all.rank() - 1, index * self.hidden, 1, self.hidden)
    }

    /// The state's part of `count` gates.
    fn recur(&self, state: Val<'a>, first: usize, count: usize) -> Built<'a> {
        let (first, count) = (first * self.hidden, count * self.hidden);
        self.recurrence
            .project(state, first, count)?
            .plus(self.recurrent_bias.slice(0, first, 1, count)?)
    }

    fn activate(&self, which: usize, x: Val<'a>) -> Built<'a> {
        let clipped =
            self.s.optional_float("clip")?.map_or(Ok(x), |bound| x.clip(-bound, bound))?;
        clipped.unary(self.activations[which])
    }
}

/// One direction's part of an input, which must have this shape.
fn of_direction<'a>(s: Site<'a>, index: usize, direction: usize, shape: &[usize]) -> Built<'a> {
    sized_of_direction(s, index, direction, &sizes_of(shape))
}

fn sized_of_direction<'a>(
    s: Site<'a>,
    index: usize,
    direction: usize,
    shape: &[Size],
) -> Built<'a> {
    let mut all = s.input(index)?;
    if (FIRST_STATE..PEEPHOLES).contains(&index) && all.rank() == 3 && s.flag("layout", false)? {
        all = all.swap_axes(0, 1)?;
    }
    let count = all.sizes().first().map_or(Ok(0), Size::fixed)?;
    let fits = direction < count && all.may_have(&[&[count.into()], shape].concat());
    require!(fits, "its input {index} is {}, but needs {shape:?} for each direction", all.ty());
    all.slice(0, direction, 1, 1)?.reshape_to(shape)
}

fn activations(s: Site, kind: &Kind, direction: usize) -> Lowered<Vec<Unary>> {
    let given = s.attribute("activations", AttributeKind::Strings)?;
    let name = |at: usize| match given {
        None => Ok(kind.activations[at].into()),
        Some(given) => {
            let text = given.texts.get(direction * kind.activations.len() + at);
            text.map(|text| String::from_utf8_lossy(text))
                .ok_or(invalid!("it has too few activations"))
        }
    };
    let activation = |at| match &*name(at)?.to_lowercase() {
        "sigmoid" => Ok(Unary::Sigmoid),
        "tanh" => Ok(Unary::Tanh),
        "relu" => Ok(Unary::Relu),
        other => {
            Err(unsupported!("its activation is {other}, and graphshot has Sigmoid, Tanh and Relu"))
        }
    };
    (0..kind.activations.len()).map(activation).collect()
}

fn layer<'a>(s: Site<'a>, kind: &Kind) -> Results<'a> {
    let choices: [(_, &[bool]); 3] =
        [("forward", &[false]), ("reverse", &[true]), ("bidirectional", &[false, true])];
    let directions = s.choice("direction", &choices)?.iter().enumerate();
    let runs = directions.map(|(direction, &backwards)| run(s, kind, direction, backwards));
    let runs = runs.collect::<Lowered<Vec<_>>>()?;
    let batch_first = s.flag("layout", false)?;
    let output = |index: usize| {
        let axis = usize::from(index == 0);
        let parts = runs.iter().map(|run| run[index].reshape_axes(axis..axis, &[1]));
        let parts = parts.collect::<Lowered<Vec<_>>>()?;
        let joined = parts[0].concat(axis, &parts[1..])?;
        if batch_first {
            joined.transpose(if index == 0 { &[2, 0, 1, 3] } else { &[1, 0, 2] })
        } else {
            Ok(joined)
        }
    };
    (0..=kind.states).map(output).collect()
}

/// The first state after every step, and then the last of each state.
fn run<'a>(s: Site<'a>, kind: &Kind, direction: usize, backwards: bool) -> Results<'a> {
    s.input(0)?.sized::<3>()?;
    let x = if s.flag("layout", false)? { s.input(0)?.swap_axes(0, 1)? } else { s.input(0)? };
    let [length, batch, features] = x.sized()?;
    let hidden = s.input(RECURRENCE)?.dims::<3>()?[kind.hidden_axis];
    if length.is(0) {
        return Err(unsupported!("its sequence is empty"));
    }
    let width = kind.gates * hidden;
    let or_zeros = |index, shape: &[Size]| match s.optional(index) {
        Some(_) => sized_of_direction(s, index, direction, shape),
        None => x.like(0.0).broadcast_to(shape),
    };
    let bias = or_zeros(BIAS, &[(2 * width).into()])?;
    let weights = (kind.matrix)(s, WEIGHTS, direction, [width, features.fixed()?])?;
    let projected = weights.project(x, 0, width)?.plus(bias.slice(0, 0, 1, width)?)?;
    let cell = Cell {
        s,
        direction,
        hidden,
        activations: activations(s, kind, direction)?,
        recurrence: (kind.matrix)(s, RECURRENCE, direction, [width, hidden])?,
        recurrent_bias: bias.slice(0, width, 1, width)?,
    };
    let starts = (0..kind.states)
        .map(|state| or_zeros(FIRST_STATE + state, &[batch.clone(), hidden.into()]));

    let (repeated, states) = Loop::new(s.builder, &starts.collect::<Lowered<Vec<_>>>()?)?;
    let trip = repeated.trip;
    let time =
        if backwards { s.builder.value_of(&(length.clone() - 1))?.minus(trip)? } else { trip };
    let mut next = (kind.step)(&cell, projected.gather(0, time)?, &states)?;
    let mut emitted = next[0];
    if let Some(lengths) = s.optional(LENGTHS) {
        let is_real =
            time.binary(Binary::Lt, lengths.cast(DType::I64)?.reshape_to(&[batch, 1.into()])?)?;
        emitted = is_real.select(emitted, 0.0)?;
        let kept = next.iter().zip(states).map(|(&new, old)| is_real.select(new, old));
        next = kept.collect::<Lowered<_>>()?;
    }
    let mut results = repeated.scan(&length, &next, &[(emitted, time)])?;
    results.rotate_right(1);
    Ok(results)
}
