//! Arguments, results and errors that every model has.

use numpy::{IntoPyArray, PyArray2, PyArrayMethods, PyReadonlyArray1};
use pyo3::exceptions::{PyException, PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use stenofarm_kernels::Kernels;
use stenofarm_networks::{Error, FinishReason, Generation, Matrix, Token};

pyo3::create_exception!(stenofarm._engine, CheckpointError, PyException);
pyo3::create_exception!(stenofarm._engine, KernelsError, PyException);

/// The arguments of Python's `Generation`, whose last is optional.
#[derive(IntoPyObject)]
pub enum GenerationFields {
    Plain(Vec<Token>, Vec<f32>, &'static str),
    WithAlternatives(Vec<Token>, Vec<f32>, &'static str, Vec<Vec<(Token, f32)>>),
}

pub fn raise(error: Error) -> PyErr {
    match error {
        Error::Checkpoint(message) => CheckpointError::new_err(message),
        Error::Request(message) => PyValueError::new_err(message),
        Error::Chooser(cause) => match cause.downcast_ref::<PyErr>() {
            Some(raised) => Python::attach(|py| raised.clone_ref(py)),
            None => PyRuntimeError::new_err(cause.to_string()),
        },
        Error::Internal(message) => PyRuntimeError::new_err(message),
    }
}

pub fn choose_kernels(name: Option<&str>) -> PyResult<Kernels> {
    let kernels = name.map_or_else(|| Ok(Kernels::fastest()), Kernels::named);
    kernels.map_err(|error| KernelsError::new_err(error.to_string()))
}

/// Python may write to the arrays once the GIL is released.
pub fn copy_chunks(chunks: &[PyReadonlyArray1<f32>]) -> Vec<Vec<f32>> {
    chunks.iter().map(|chunk| chunk.as_array().to_vec()).collect()
}

pub fn array(py: Python<'_>, matrix: Matrix) -> PyResult<Bound<'_, PyArray2<f32>>> {
    let shape = [matrix.height(), matrix.width()];
    matrix.into_values().into_pyarray(py).reshape(shape)
}

pub fn fields(generation: Generation) -> GenerationFields {
    let finish_reason = match generation.finish_reason {
        FinishReason::Stop => "stop",
        FinishReason::Length => "length",
    };
    let Generation { tokens, logprobs, alternatives, .. } = generation;
    if alternatives.is_empty() {
        return GenerationFields::Plain(tokens, logprobs, finish_reason);
    }
    GenerationFields::WithAlternatives(tokens, logprobs, finish_reason, alternatives)
}
