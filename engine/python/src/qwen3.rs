//! The classes for Qwen3-ASR and its forced aligner.

use std::num::NonZero;
use std::path::PathBuf;

use pyo3::prelude::*;
use stenofarm_networks::qwen3::{Aligner, ClassifyRequest, EncodedAudio, Recognizer};

use crate::calls::{self, Array1, Array2, GenerationFields, Samples, choose_kernels, without_gil};
use crate::requests::{ExtractAudio, Samplers, encoded_audio, extract_all, field};

#[pyclass(name = "Qwen3Audio", module = "stenofarm._engine", frozen)]
pub struct PyQwen3Audio(EncodedAudio);

#[pymethods]
impl PyQwen3Audio {
    fn embeddings<'py>(&self, py: Python<'py>) -> PyResult<Array2<'py>> {
        calls::to_array(py, self.0.embeddings().clone())
    }
}

impl ExtractAudio for EncodedAudio {
    fn extract(object: &Bound<PyAny>) -> PyResult<Self> {
        Ok(object.cast::<PyQwen3Audio>()?.get().0.clone())
    }
}

#[pyclass(name = "Qwen3", module = "stenofarm._engine", frozen)]
pub struct PyQwen3(Recognizer);

#[pymethods]
impl PyQwen3 {
    #[new]
    fn new(
        py: Python,
        folder: PathBuf,
        kernels: Option<&str>,
        threads: Option<NonZero<usize>>,
    ) -> PyResult<Self> {
        let kernels = choose_kernels(kernels)?;
        without_gil(py, || Recognizer::load(&folder, kernels, threads)).map(Self)
    }

    #[getter]
    fn kernels(&self) -> &'static str {
        self.0.network().kernels().name()
    }

    #[getter]
    fn threads(&self) -> usize {
        self.0.network().threads()
    }

    fn log_mel<'py>(&self, py: Python<'py>, audio: Samples) -> PyResult<Array2<'py>> {
        calls::log_mel(py, audio, |audio| self.0.network().log_mel(audio))
    }

    fn encode(&self, py: Python, chunks: Vec<Samples>) -> PyResult<Vec<PyQwen3Audio>> {
        calls::encode(py, &chunks, PyQwen3Audio, |chunks| self.0.network().encode(chunks))
    }

    fn score<'py>(&self, py: Python<'py>, requests: &Bound<PyAny>) -> PyResult<Vec<Array1<'py>>> {
        calls::score(py, requests, |requests| self.0.score(requests))
    }

    #[pyo3(signature = (requests, samplers=None))]
    fn generate(
        &self,
        py: Python,
        requests: &Bound<PyAny>,
        samplers: Option<Samplers>,
    ) -> PyResult<Vec<GenerationFields>> {
        calls::generate(py, requests, samplers, |requests| self.0.generate(requests))
    }
}

#[pyclass(name = "Qwen3Aligner", module = "stenofarm._engine", frozen)]
pub struct PyQwen3Aligner(Aligner);

#[pymethods]
impl PyQwen3Aligner {
    #[new]
    fn new(
        py: Python,
        folder: PathBuf,
        kernels: Option<&str>,
        threads: Option<NonZero<usize>>,
    ) -> PyResult<Self> {
        let kernels = choose_kernels(kernels)?;
        without_gil(py, || Aligner::load(&folder, kernels, threads)).map(Self)
    }

    #[getter]
    fn kernels(&self) -> &'static str {
        self.0.network().kernels().name()
    }

    #[getter]
    fn threads(&self) -> usize {
        self.0.network().threads()
    }

    fn encode(&self, py: Python, chunks: Vec<Samples>) -> PyResult<Vec<PyQwen3Audio>> {
        calls::encode(py, &chunks, PyQwen3Audio, |chunks| self.0.network().encode(chunks))
    }

    fn classify<'py>(
        &self,
        py: Python<'py>,
        requests: &Bound<PyAny>,
    ) -> PyResult<Vec<Array2<'py>>> {
        let requests = extract_all(requests, classify_request)?;
        let logits = without_gil(py, || self.0.classify(&requests))?;
        logits.into_iter().map(|logits| calls::to_array(py, logits)).collect()
    }
}

fn classify_request(request: &Bound<PyAny>) -> PyResult<ClassifyRequest> {
    Ok(ClassifyRequest { encoded: encoded_audio(request)?, tokens: field(request, "tokens")? })
}
