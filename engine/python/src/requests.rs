//! Extracts requests from Python's request dataclasses, by attribute name.

use std::collections::HashMap;
use std::sync::Arc;

use numpy::{Element, IntoPyArray, PyReadonlyArray1};
use pyo3::exceptions::{PyOverflowError, PyValueError};
use pyo3::prelude::*;
use stenofarm_networks::{
    BiasTable, DecodingOptions, Error, GenerateRequest, Sampler, ScoreRequest,
};

pub type Samplers = HashMap<usize, Py<PyAny>>;

/// A family's encoded audio, which Python holds in a class of its own.
pub trait ExtractAudio: Sized + Send + Sync {
    fn extract(object: &Bound<PyAny>) -> PyResult<Self>;
}

pub fn encoded_audio<Audio: ExtractAudio>(request: &Bound<PyAny>) -> PyResult<Audio> {
    Audio::extract(&request.getattr("clip")?)
}

pub fn extract_all<T>(
    requests: &Bound<PyAny>,
    extract: fn(&Bound<PyAny>) -> PyResult<T>,
) -> PyResult<Vec<T>> {
    requests.try_iter()?.map(|request| extract(&request?)).collect()
}

pub fn score_request<Audio: ExtractAudio>(request: &Bound<PyAny>) -> PyResult<ScoreRequest<Audio>> {
    Ok(ScoreRequest {
        encoded: encoded_audio(request)?,
        prompt: field(request, "prompt")?,
        candidates: field(request, "candidates")?,
    })
}

/// Extracts generate requests. `samplers` has one for each request with logits filters, by index.
pub fn generate_requests<Audio: ExtractAudio>(
    requests: &Bound<PyAny>,
    samplers: Option<Samplers>,
) -> PyResult<Vec<GenerateRequest<Audio>>> {
    let (mut requests, mut samplers) =
        (extract_all(requests, generate_request)?, samplers.unwrap_or_default());
    for (index, request) in requests.iter_mut().enumerate() {
        request.options.sampler = samplers.remove(&index).map(sampler);
    }
    Ok(requests)
}

fn generate_request<Audio: ExtractAudio>(
    request: &Bound<PyAny>,
) -> PyResult<GenerateRequest<Audio>> {
    let options = DecodingOptions {
        max_tokens: field(request, "max_tokens")?,
        stop_tokens: field(request, "stop_tokens")?,
        suppress: field(request, "suppress")?,
        suppress_first: field(request, "suppress_first")?,
        biases: extract_all(&request.getattr("biases")?, bias_table)?,
        top_logprobs: field(request, "top_logprobs")?,
        sampler: None,
    };
    Ok(GenerateRequest {
        encoded: encoded_audio(request)?,
        prompt: field(request, "prompt")?,
        options,
    })
}

fn bias_table(table: &Bound<PyAny>) -> PyResult<BiasTable> {
    Ok(BiasTable {
        starts: column(table, "starts")?,
        tokens: column(table, "tokens")?,
        biases: column(table, "biases")?,
        targets: column(table, "targets")?,
        state: field(table, "state")?,
    })
}

fn column<T: Element + Clone>(table: &Bound<PyAny>, name: &str) -> PyResult<Vec<T>> {
    Ok(table.getattr(name)?.extract::<PyReadonlyArray1<T>>()?.as_array().to_vec())
}

/// Wraps a Python callable as a sampler. Its array owns the logits, so Python may keep it.
fn sampler(callback: Py<PyAny>) -> Sampler {
    Arc::new(move |tokens, logits| {
        Python::attach(|py| callback.bind(py).call1((tokens, logits.into_pyarray(py)))?.extract())
            .map_err(|raised: PyErr| Error::Sampler(Arc::new(raised)))
    })
}

/// Extracts an attribute. An integer overflow raises `ValueError`, like any value out of range.
pub fn field<'py, T: FromPyObjectOwned<'py>>(
    request: &Bound<'py, PyAny>,
    name: &str,
) -> PyResult<T> {
    request.getattr(name)?.extract::<T>().map_err(|error| {
        let error: PyErr = error.into();
        if error.is_instance_of::<PyOverflowError>(request.py()) {
            PyValueError::new_err(format!("a number in {name} is negative or too large"))
        } else {
            error
        }
    })
}
