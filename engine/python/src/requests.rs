//! Reads the request dataclasses of `stenofarm.speech.backend`.

use pyo3::exceptions::{PyOverflowError, PyValueError};
use pyo3::prelude::*;
use stenofarm_networks::GenerationRules;
use stenofarm_networks::whisper::{AlignRequest, Clip, GenerateRequest, ScoreRequest};

use crate::PyClip;

pub fn each<T>(
    requests: &Bound<PyAny>,
    read: fn(&Bound<PyAny>) -> PyResult<T>,
) -> PyResult<Vec<T>> {
    requests.try_iter()?.map(|request| read(&request?)).collect()
}

pub fn score(request: &Bound<PyAny>) -> PyResult<ScoreRequest> {
    Ok(ScoreRequest {
        clip: clip(request)?,
        prompt: field(request, "prompt")?,
        candidates: field(request, "candidates")?,
    })
}

pub fn generate(request: &Bound<PyAny>) -> PyResult<GenerateRequest> {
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

fn clip(request: &Bound<PyAny>) -> PyResult<Clip> {
    Ok(request.getattr("clip")?.cast::<PyClip>()?.get().0.clone())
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
