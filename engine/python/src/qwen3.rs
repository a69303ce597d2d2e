//! The classes for Qwen3-ASR and its forced aligner.

use std::num::NonZero;
use std::path::PathBuf;

use numpy::{IntoPyArray, PyArray1, PyArray2, PyReadonlyArray1};
use pyo3::prelude::*;
use stenofarm_networks::qwen3::{Aligner, Clip, Network, Recognizer};

use crate::convert::{GenerationFields, array, choose_kernels, copy_chunks, fields, raise};
use crate::requests::{self, Choosers, Handle};

#[pyclass(name = "Qwen3Clip", module = "stenofarm._engine", frozen)]
pub struct PyQwen3Clip(Clip);

#[pymethods]
impl PyQwen3Clip {
    fn rows<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyArray2<f32>>> {
        array(py, self.0.rows().clone())
    }
}

impl Handle for Clip {
    fn read(object: &Bound<PyAny>) -> PyResult<Self> {
        Ok(object.cast::<PyQwen3Clip>()?.get().0.clone())
    }
}

fn open(
    py: Python,
    network: &Network,
    chunks: &[PyReadonlyArray1<f32>],
) -> PyResult<Vec<PyQwen3Clip>> {
    let chunks = copy_chunks(chunks);
    let clips = py.detach(|| network.open(&chunks)).map_err(raise)?;
    Ok(clips.into_iter().map(PyQwen3Clip).collect())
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
        py.detach(|| Recognizer::load(&folder, kernels, threads)).map(Self).map_err(raise)
    }

    #[getter]
    fn kernels(&self) -> &'static str {
        self.0.network().kernels().name()
    }

    #[getter]
    fn threads(&self) -> usize {
        self.0.network().threads()
    }

    fn log_mel<'py>(
        &self,
        py: Python<'py>,
        audio: PyReadonlyArray1<f32>,
    ) -> PyResult<Bound<'py, PyArray2<f32>>> {
        let audio = audio.as_array().to_vec();
        array(py, py.detach(|| self.0.network().log_mel(&audio)).map_err(raise)?)
    }

    fn open(&self, py: Python, chunks: Vec<PyReadonlyArray1<f32>>) -> PyResult<Vec<PyQwen3Clip>> {
        open(py, self.0.network(), &chunks)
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

    #[pyo3(signature = (requests, choosers=None))]
    fn generate(
        &self,
        py: Python,
        requests: &Bound<PyAny>,
        choosers: Option<Choosers>,
    ) -> PyResult<Vec<GenerationFields>> {
        let requests = requests::generations(requests, choosers)?;
        let generations = py.detach(|| self.0.generate(requests)).map_err(raise)?;
        Ok(generations.into_iter().map(fields).collect())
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
        py.detach(|| Aligner::load(&folder, kernels, threads)).map(Self).map_err(raise)
    }

    #[getter]
    fn kernels(&self) -> &'static str {
        self.0.network().kernels().name()
    }

    #[getter]
    fn threads(&self) -> usize {
        self.0.network().threads()
    }

    fn open(&self, py: Python, chunks: Vec<PyReadonlyArray1<f32>>) -> PyResult<Vec<PyQwen3Clip>> {
        open(py, self.0.network(), &chunks)
    }

    fn classify<'py>(
        &self,
        py: Python<'py>,
        requests: &Bound<PyAny>,
    ) -> PyResult<Vec<Bound<'py, PyArray2<f32>>>> {
        let requests = requests::each(requests, requests::classify)?;
        let logits = py.detach(|| self.0.classify(&requests)).map_err(raise)?;
        logits.into_iter().map(|logits| array(py, logits)).collect()
    }
}
