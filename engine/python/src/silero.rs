//! The class for Silero's VAD.

use std::collections::HashMap;

use numpy::{IntoPyArray, PyReadonlyArray1};
use pyo3::prelude::*;
use stenofarm_networks::silero::Silero;

use crate::calls::{Array1, Samples, choose_kernels, copy_array, to_exception, without_gil};

#[pyclass(name = "Silero", module = "stenofarm._engine")]
pub struct PySilero(Silero);

#[pymethods]
impl PySilero {
    #[new]
    fn new(
        tensors: HashMap<String, PyReadonlyArray1<f32>>,
        kernels: Option<&str>,
    ) -> PyResult<Self> {
        let tensors = tensors.into_iter().map(|(name, values)| (name, copy_array(&values)));
        Silero::new(&tensors.collect(), choose_kernels(kernels)?).map(Self).map_err(to_exception)
    }

    fn reset(&mut self) {
        self.0.reset();
    }

    fn speech_probabilities<'py>(
        &mut self,
        py: Python<'py>,
        audio: Samples,
    ) -> PyResult<Array1<'py>> {
        let audio = copy_array(&audio);
        Ok(without_gil(py, || self.0.speech_probabilities(&audio))?.into_pyarray(py))
    }
}
