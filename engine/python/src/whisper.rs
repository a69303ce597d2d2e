//! The classes for Whisper.

use std::num::NonZero;
use std::path::PathBuf;

use numpy::{IntoPyArray, PyArray3, PyArrayMethods};
use pyo3::prelude::*;
use stenofarm_networks::whisper::{AlignRequest, EncodedAudio, Whisper};

use crate::calls::{self, Array1, Array2, GenerationFields, Samples, choose_kernels, without_gil};
use crate::requests::{ExtractAudio, Samplers, encoded_audio, extract_all, field};

#[pyclass(name = "WhisperAudio", module = "stenofarm._engine", frozen)]
pub struct PyWhisperAudio(EncodedAudio);

impl ExtractAudio for EncodedAudio {
    fn extract(object: &Bound<PyAny>) -> PyResult<Self> {
        Ok(object.cast::<PyWhisperAudio>()?.get().0.clone())
    }
}

#[pyclass(name = "Whisper", module = "stenofarm._engine", frozen)]
pub struct PyWhisper(Whisper);

#[pymethods]
impl PyWhisper {
    #[new]
    #[pyo3(signature = (folder, kernels, threads, packed=None))]
    fn new(
        py: Python,
        folder: PathBuf,
        kernels: Option<&str>,
        threads: Option<NonZero<usize>>,
        packed: Option<PathBuf>,
    ) -> PyResult<Self> {
        let kernels = choose_kernels(kernels)?;
        without_gil(py, || Whisper::load(&folder, kernels, threads, packed.as_deref())).map(Self)
    }

    #[getter]
    fn kernels(&self) -> &'static str {
        self.0.kernels().name()
    }

    #[getter]
    fn threads(&self) -> usize {
        self.0.threads()
    }

    fn log_mel<'py>(&self, py: Python<'py>, audio: Samples) -> PyResult<Array2<'py>> {
        calls::log_mel(py, audio, |audio| self.0.log_mel(audio))
    }

    #[pyo3(signature = (chunks, padding=usize::MAX))]
    fn encode(
        &self,
        py: Python,
        chunks: Vec<Samples>,
        padding: usize,
    ) -> PyResult<Vec<PyWhisperAudio>> {
        calls::encode(py, &chunks, PyWhisperAudio, |chunks| self.0.encode(chunks, padding))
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

    fn align<'py>(
        &self,
        py: Python<'py>,
        requests: &Bound<PyAny>,
    ) -> PyResult<Vec<Bound<'py, PyArray3<f32>>>> {
        let requests = extract_all(requests, align_request)?;
        let maps = without_gil(py, || self.0.align(&requests))?;
        maps.into_iter().map(|map| map.values.into_pyarray(py).reshape(map.shape)).collect()
    }
}

fn align_request(request: &Bound<PyAny>) -> PyResult<AlignRequest> {
    // As arrays, so that the pairs may be lists, which is how JSON gives them.
    let heads: Vec<[usize; 2]> = field(request, "heads")?;
    Ok(AlignRequest {
        encoded: encoded_audio(request)?,
        tokens: field(request, "tokens")?,
        heads: heads.into_iter().map(Into::into).collect(),
    })
}
