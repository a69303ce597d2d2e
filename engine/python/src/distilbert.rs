//! The class for DistilBERT.

use std::path::PathBuf;

use pyo3::prelude::*;
use stenofarm_networks::Token;
use stenofarm_networks::distilbert::DistilBert;

use crate::calls::{Array2, choose_kernels, to_array, without_gil};

#[pyclass(name = "DistilBert", module = "stenofarm._engine", frozen)]
pub struct PyDistilBert(DistilBert);

#[pymethods]
impl PyDistilBert {
    #[new]
    fn new(py: Python, folder: PathBuf, kernels: Option<&str>) -> PyResult<Self> {
        let kernels = choose_kernels(kernels)?;
        without_gil(py, || DistilBert::load(&folder, kernels)).map(Self)
    }

    fn logits<'py>(&self, py: Python<'py>, tokens: Vec<Token>) -> PyResult<Array2<'py>> {
        to_array(py, without_gil(py, || self.0.logits(&tokens))?)
    }
}
