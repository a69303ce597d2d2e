//! The calls that families share. Each converts its arguments, runs a model with the GIL released,
//! and converts the result or the error.

use numpy::{IntoPyArray, PyArray1, PyArray2, PyArrayMethods, PyReadonlyArray1};
use pyo3::exceptions::{PyException, PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use stenofarm_kernels::Kernels;
use stenofarm_networks::{
    Error, FinishReason, GenerateRequest, Generation, Matrix, Result, ScoreRequest, Token,
};

use crate::requests::{self, ExtractAudio, Samplers};

pyo3::create_exception!(stenofarm._engine, CheckpointError, PyException);
pyo3::create_exception!(stenofarm._engine, KernelsError, PyException);

pub type Samples<'py> = PyReadonlyArray1<'py, f32>;
pub type Array1<'py> = Bound<'py, PyArray1<f32>>;
pub type Array2<'py> = Bound<'py, PyArray2<f32>>;

/// The arguments of Python's `Generation`, whose last is optional.
#[derive(IntoPyObject)]
pub enum GenerationFields {
    Plain(Vec<Token>, Vec<f32>, &'static str),
    WithAlternatives(Vec<Token>, Vec<f32>, &'static str, Vec<Vec<(Token, f32)>>),
}

impl From<Generation> for GenerationFields {
    fn from(generation: Generation) -> Self {
        let finish_reason = match generation.finish_reason {
            FinishReason::Stop => "stop",
            FinishReason::Length => "length",
        };
        let Generation { tokens, logprobs, alternatives, .. } = generation;
        if alternatives.is_empty() {
            return Self::Plain(tokens, logprobs, finish_reason);
        }
        Self::WithAlternatives(tokens, logprobs, finish_reason, alternatives)
    }
}

/// Runs `work` with the GIL released, and turns its error into an exception.
pub fn without_gil<T: Send>(py: Python, work: impl FnOnce() -> Result<T> + Send) -> PyResult<T> {
    py.detach(work).map_err(to_exception)
}

pub fn log_mel<'py>(
    py: Python<'py>,
    audio: Samples,
    run: impl FnOnce(&[f32]) -> Result<Matrix> + Send,
) -> PyResult<Array2<'py>> {
    let audio = copy_array(&audio);
    to_array(py, without_gil(py, || run(&audio))?)
}

/// Encodes `chunks`, and wraps each result in the family's Python class.
pub fn encode<Audio: Send, Class>(
    py: Python,
    chunks: &[Samples],
    wrap: fn(Audio) -> Class,
    run: impl FnOnce(&[Vec<f32>]) -> Result<Vec<Audio>> + Send,
) -> PyResult<Vec<Class>> {
    let chunks: Vec<_> = chunks.iter().map(copy_array).collect();
    Ok(without_gil(py, || run(&chunks))?.into_iter().map(wrap).collect())
}

pub fn score<'py, Audio: ExtractAudio>(
    py: Python<'py>,
    requests: &Bound<PyAny>,
    run: impl FnOnce(&[ScoreRequest<Audio>]) -> Result<Vec<Vec<f32>>> + Send,
) -> PyResult<Vec<Array1<'py>>> {
    let requests = requests::extract_all(requests, requests::score_request)?;
    let scores = without_gil(py, || run(&requests))?;
    Ok(scores.into_iter().map(|scores| scores.into_pyarray(py)).collect())
}

pub fn generate<Audio: ExtractAudio>(
    py: Python,
    requests: &Bound<PyAny>,
    samplers: Option<Samplers>,
    run: impl FnOnce(Vec<GenerateRequest<Audio>>) -> Result<Vec<Generation>> + Send,
) -> PyResult<Vec<GenerationFields>> {
    let requests = requests::generate_requests(requests, samplers)?;
    Ok(without_gil(py, || run(requests))?.into_iter().map(Into::into).collect())
}

/// Returns the kernel set called `name`, or else the fastest.
pub fn choose_kernels(name: Option<&str>) -> PyResult<Kernels> {
    let kernels = name.map_or_else(|| Ok(Kernels::fastest()), Kernels::named);
    kernels.map_err(|error| KernelsError::new_err(error.to_string()))
}

/// Copies an array, because Python may write to it once the GIL is released.
pub fn copy_array(array: &PyReadonlyArray1<f32>) -> Vec<f32> {
    array.as_array().to_vec()
}

pub fn to_array(py: Python<'_>, matrix: Matrix) -> PyResult<Array2<'_>> {
    let shape = [matrix.height(), matrix.width()];
    matrix.into_values().into_pyarray(py).reshape(shape)
}

pub fn to_exception(error: Error) -> PyErr {
    match error {
        Error::Checkpoint(message) => CheckpointError::new_err(message),
        Error::Request(message) => PyValueError::new_err(message),
        Error::Sampler(cause) => match cause.downcast_ref::<PyErr>() {
            Some(raised) => Python::attach(|py| raised.clone_ref(py)),
            None => PyRuntimeError::new_err(cause.to_string()),
        },
        Error::Internal(message) => PyRuntimeError::new_err(message),
    }
}
