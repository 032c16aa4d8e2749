//! The package's exceptions.

use graphshot_ir::interpret::RunError;
use pyo3::exceptions::PyException;
use pyo3::{PyErr, create_exception};

create_exception!(graphshot, Error, PyException, "The base of graphshot's exceptions.");
create_exception!(graphshot, BadInputError, Error, "A model, an option or an input is at fault.");
create_exception!(graphshot, MachineError, Error, "NVRTC, a GPU or memory is missing.");

pub fn bad_input(message: impl ToString) -> PyErr {
    BadInputError::new_err(message.to_string())
}

fn blame(machine_is_at_fault: bool, error: impl ToString) -> PyErr {
    if machine_is_at_fault { MachineError::new_err(error.to_string()) } else { bad_input(error) }
}

pub fn from_runtime(error: graphshot::Error) -> PyErr {
    blame(error.is_machine_fault(), error)
}

pub fn from_compiler(error: graphshot::CompileError) -> PyErr {
    blame(error.is_environment(), error)
}

pub fn from_interpreter(error: RunError) -> PyErr {
    blame(matches!(error, RunError::Memory { .. }), error)
}
