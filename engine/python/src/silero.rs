//! The class for Silero's voice detector.

use std::collections::HashMap;

use numpy::{IntoPyArray, PyArray1, PyReadonlyArray1};
use pyo3::prelude::*;
use stenofarm_networks::silero::Silero;

use crate::convert::{choose_kernels, raise};

#[pyclass(name = "Silero", module = "stenofarm._engine")]
pub struct PySilero(Silero);

#[pymethods]
impl PySilero {
    #[new]
    fn new(
        tensors: HashMap<String, PyReadonlyArray1<f32>>,
        kernels: Option<&str>,
    ) -> PyResult<Self> {
        let tensors = tensors.into_iter().map(|(name, values)| (name, values.as_array().to_vec()));
        Silero::new(&tensors.collect(), choose_kernels(kernels)?).map(Self).map_err(raise)
    }

    fn reset(&mut self) {
        self.0.reset();
    }

    fn listen<'py>(
        &mut self,
        py: Python<'py>,
        audio: PyReadonlyArray1<f32>,
    ) -> PyResult<Bound<'py, PyArray1<f32>>> {
        let audio = audio.as_array().to_vec();
        Ok(py.detach(|| self.0.listen(&audio)).map_err(raise)?.into_pyarray(py))
    }
}
