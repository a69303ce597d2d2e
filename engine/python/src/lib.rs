//! `stenofarm._engine`: converts arguments, releases the GIL and calls the networks.

mod requests;

use std::num::NonZero;
use std::path::PathBuf;

use numpy::{IntoPyArray, PyArray1, PyArray2, PyArray3, PyArrayMethods, PyReadonlyArray1};
use pyo3::exceptions::{PyException, PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use stenofarm_kernels::Kernels;
use stenofarm_networks::whisper::{Clip, Whisper};
use stenofarm_networks::{Error, FinishReason, Generation, Token};

pyo3::create_exception!(stenofarm._engine, CheckpointError, PyException);
pyo3::create_exception!(stenofarm._engine, KernelsError, PyException);

fn raise(error: Error) -> PyErr {
    match error {
        Error::Checkpoint(message) => CheckpointError::new_err(message),
        Error::Request(message) => PyValueError::new_err(message),
        Error::Internal(message) => PyRuntimeError::new_err(message),
    }
}

#[pyclass(name = "Clip", module = "stenofarm._engine", frozen)]
struct PyClip(Clip);

#[pyclass(name = "Whisper", module = "stenofarm._engine", frozen)]
struct PyWhisper(Whisper);

type GenerationFields = (Vec<Token>, Vec<f32>, &'static str);

#[pymethods]
impl PyWhisper {
    #[new]
    fn new(
        py: Python,
        folder: PathBuf,
        kernels: Option<&str>,
        threads: Option<NonZero<usize>>,
    ) -> PyResult<Self> {
        let kernels = kernels.map_or_else(|| Ok(Kernels::fastest()), Kernels::named);
        let kernels = kernels.map_err(|error| KernelsError::new_err(error.to_string()))?;
        py.detach(|| Whisper::load(&folder, kernels, threads)).map(Self).map_err(raise)
    }

    #[getter]
    fn kernels(&self) -> &'static str {
        self.0.kernels().name()
    }

    #[getter]
    fn threads(&self) -> usize {
        self.0.threads()
    }

    fn log_mel<'py>(
        &self,
        py: Python<'py>,
        audio: PyReadonlyArray1<f32>,
    ) -> PyResult<Bound<'py, PyArray2<f32>>> {
        let audio = audio.as_array().to_vec();
        let mel = py.detach(|| self.0.log_mel(&audio)).map_err(raise)?;
        let shape = [mel.height(), mel.width()];
        mel.into_values().into_pyarray(py).reshape(shape)
    }

    fn open(&self, py: Python, chunks: Vec<PyReadonlyArray1<f32>>) -> PyResult<Vec<PyClip>> {
        // Copied, because Python may write to the arrays once the GIL is released.
        let chunks: Vec<_> = chunks.iter().map(|chunk| chunk.as_array().to_vec()).collect();
        let clips = py.detach(|| self.0.open(&chunks)).map_err(raise)?;
        Ok(clips.into_iter().map(PyClip).collect())
    }

    fn score<'py>(
        &self,
        py: Python<'py>,
        requests: &Bound<PyAny>,
    ) -> PyResult<Vec<Bound<'py, PyArray1<f32>>>> {
        let requests = requests::each(requests, requests::score)?;
        let scores = py.detach(|| self.0.score(&requests)).map_err(raise)?;
        Ok(scores.into_iter().map(|scores| scores.into_pyarray(py)).collect())
    }

    fn generate(&self, py: Python, requests: &Bound<PyAny>) -> PyResult<Vec<GenerationFields>> {
        let requests = requests::each(requests, requests::generate)?;
        let generations = py.detach(|| self.0.generate(requests)).map_err(raise)?;
        let fields = |Generation { tokens, logprobs, finish_reason }| match finish_reason {
            FinishReason::Stop => (tokens, logprobs, "stop"),
            FinishReason::Length => (tokens, logprobs, "length"),
        };
        Ok(generations.into_iter().map(fields).collect())
    }

    fn align<'py>(
        &self,
        py: Python<'py>,
        requests: &Bound<PyAny>,
    ) -> PyResult<Vec<Bound<'py, PyArray3<f32>>>> {
        let requests = requests::each(requests, requests::align)?;
        let maps = py.detach(|| self.0.align(&requests)).map_err(raise)?;
        maps.into_iter().map(|map| map.values.into_pyarray(py).reshape(map.shape)).collect()
    }
}

/// The kernel sets that this CPU can run, fastest first.
#[pyfunction]
fn available_kernels() -> Vec<&'static str> {
    Kernels::available().into_iter().map(Kernels::name).collect()
}

#[pymodule]
mod _engine {
    #[pymodule_export]
    use super::{CheckpointError, KernelsError, PyClip, PyWhisper, available_kernels};
}
