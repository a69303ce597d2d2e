//! The classes for Whisper.

use std::num::NonZero;
use std::path::PathBuf;

use numpy::{IntoPyArray, PyArray1, PyArray2, PyArray3, PyArrayMethods, PyReadonlyArray1};
use pyo3::prelude::*;
use stenofarm_networks::whisper::{Clip, Whisper};

use crate::convert::{GenerationFields, array, choose_kernels, copy_chunks, fields, raise};
use crate::requests::{self, Choosers, Handle};

#[pyclass(name = "Clip", module = "stenofarm._engine", frozen)]
pub struct PyClip(Clip);

impl Handle for Clip {
    fn read(object: &Bound<PyAny>) -> PyResult<Self> {
        Ok(object.cast::<PyClip>()?.get().0.clone())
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
        py.detach(|| Whisper::load(&folder, kernels, threads, packed.as_deref()))
            .map(Self)
            .map_err(raise)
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
        array(py, py.detach(|| self.0.log_mel(&audio)).map_err(raise)?)
    }

    #[pyo3(signature = (chunks, padding=usize::MAX))]
    fn open(
        &self,
        py: Python,
        chunks: Vec<PyReadonlyArray1<f32>>,
        padding: usize,
    ) -> PyResult<Vec<PyClip>> {
        let chunks = copy_chunks(&chunks);
        let clips = py.detach(|| self.0.open_padded(&chunks, padding)).map_err(raise)?;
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
