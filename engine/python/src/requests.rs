//! Reads the request dataclasses of `stenofarm.speech.backend`.

use std::collections::HashMap;
use std::sync::Arc;

use numpy::{Element, IntoPyArray, PyReadonlyArray1};
use pyo3::exceptions::{PyOverflowError, PyValueError};
use pyo3::prelude::*;
use stenofarm_networks::qwen3::ClassifyRequest;
use stenofarm_networks::whisper::AlignRequest;
use stenofarm_networks::{
    BiasTable, Chooser, Error, GenerateRequest, GenerationRules, ScoreRequest,
};

pub type Choosers = HashMap<usize, Py<PyAny>>;

/// A family's clip, which Python holds in a class of its own.
pub trait Handle: Sized {
    fn read(object: &Bound<PyAny>) -> PyResult<Self>;
}

pub fn each<T>(
    requests: &Bound<PyAny>,
    read: fn(&Bound<PyAny>) -> PyResult<T>,
) -> PyResult<Vec<T>> {
    requests.try_iter()?.map(|request| read(&request?)).collect()
}

pub fn score<Clip: Handle>(request: &Bound<PyAny>) -> PyResult<ScoreRequest<Clip>> {
    Ok(ScoreRequest {
        clip: clip(request)?,
        prompt: field(request, "prompt")?,
        candidates: field(request, "candidates")?,
    })
}

/// `choosers` has one for each request that has filters, by its index.
pub fn generations<Clip: Handle>(
    requests: &Bound<PyAny>,
    choosers: Option<Choosers>,
) -> PyResult<Vec<GenerateRequest<Clip>>> {
    let (mut requests, mut choosers) = (each(requests, generate)?, choosers.unwrap_or_default());
    for (index, request) in requests.iter_mut().enumerate() {
        request.rules.chooser = choosers.remove(&index).map(chooser);
    }
    Ok(requests)
}

fn generate<Clip: Handle>(request: &Bound<PyAny>) -> PyResult<GenerateRequest<Clip>> {
    let rules = GenerationRules {
        max_tokens: field(request, "max_tokens")?,
        stop_tokens: field(request, "stop_tokens")?,
        suppress: field(request, "suppress")?,
        suppress_first: field(request, "suppress_first")?,
        biases: each(&request.getattr("biases")?, bias_table)?,
        alternatives: field(request, "top_logprobs")?,
        chooser: None,
    };
    Ok(GenerateRequest { clip: clip(request)?, prompt: field(request, "prompt")?, rules })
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

/// The array takes over the logits' memory, so Python may keep it for as long as it likes.
fn chooser(choose: Py<PyAny>) -> Chooser {
    Arc::new(move |tokens, logits| {
        Python::attach(|py| choose.bind(py).call1((tokens, logits.into_pyarray(py)))?.extract())
            .map_err(|raised: PyErr| Error::Chooser(Arc::new(raised)))
    })
}

pub fn align(request: &Bound<PyAny>) -> PyResult<AlignRequest> {
    // As arrays, so that the pairs may be lists, which is how JSON gives them.
    let heads: Vec<[usize; 2]> = field(request, "heads")?;
    Ok(AlignRequest {
        clip: clip(request)?,
        tokens: field(request, "tokens")?,
        heads: heads.into_iter().map(Into::into).collect(),
    })
}

pub fn classify(request: &Bound<PyAny>) -> PyResult<ClassifyRequest> {
    Ok(ClassifyRequest { clip: clip(request)?, tokens: field(request, "tokens")? })
}

fn clip<Clip: Handle>(request: &Bound<PyAny>) -> PyResult<Clip> {
    Clip::read(&request.getattr("clip")?)
}

/// A number that is negative or huge is as much a bad value as one just out of range.
fn field<'py, T: FromPyObjectOwned<'py>>(request: &Bound<'py, PyAny>, name: &str) -> PyResult<T> {
    request.getattr(name)?.extract::<T>().map_err(|error| {
        let error: PyErr = error.into();
        if error.is_instance_of::<PyOverflowError>(request.py()) {
            PyValueError::new_err(format!("a number in {name} is negative or too large"))
        } else {
            error
        }
    })
}
