//! Reads the request dataclasses of `stenofarm.speech.backend`.

use pyo3::exceptions::{PyOverflowError, PyValueError};
use pyo3::prelude::*;
use stenofarm_networks::qwen3::ClassifyRequest;
use stenofarm_networks::whisper::AlignRequest;
use stenofarm_networks::{GenerateRequest, GenerationRules, ScoreRequest};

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

pub fn generate<Clip: Handle>(request: &Bound<PyAny>) -> PyResult<GenerateRequest<Clip>> {
    let rules = GenerationRules {
        max_tokens: field(request, "max_tokens")?,
        stop_tokens: field(request, "stop_tokens")?,
        suppress: field(request, "suppress")?,
        suppress_first: field(request, "suppress_first")?,
    };
    Ok(GenerateRequest { clip: clip(request)?, prompt: field(request, "prompt")?, rules })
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
