//! `stenofarm._engine`, the Python binding of the networks. Its types are in `_engine.pyi`.
//!
//! - `whisper`, `qwen3`, `parakeet`, `silero` and `distilbert`: each one's classes and requests.
//! - `calls`: the calls that families share, which release the GIL, and the exceptions.
//! - `requests`: extracts shared requests from Python's dataclasses.
//!
//! A new family is one module, whose methods hand closures to `calls`, and a line in the exports
//! below.

mod calls;
mod distilbert;
mod parakeet;
mod qwen3;
mod requests;
mod silero;
mod whisper;

use pyo3::prelude::*;
use stenofarm_kernels::Kernels;

/// Returns the kernel sets that this CPU can run, fastest first.
#[pyfunction]
fn available_kernels() -> Vec<&'static str> {
    Kernels::available().into_iter().map(Kernels::name).collect()
}

#[pymodule]
mod _engine {
    #[pymodule_export]
    use super::{
        available_kernels,
        calls::{CheckpointError, KernelsError},
        distilbert::PyDistilBert,
        parakeet::{PyParakeet, PyParakeetAudio},
        qwen3::{PyQwen3, PyQwen3Aligner, PyQwen3Audio},
        silero::PySilero,
        whisper::{PyWhisper, PyWhisperAudio},
    };
}
