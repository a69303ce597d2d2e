//! `stenofarm._engine`: converts arguments, releases the GIL and calls the networks.

mod convert;
mod qwen3;
mod requests;
mod silero;
mod whisper;

use pyo3::prelude::*;
use stenofarm_kernels::Kernels;

/// The kernel sets that this CPU can run, fastest first.
#[pyfunction]
fn available_kernels() -> Vec<&'static str> {
    Kernels::available().into_iter().map(Kernels::name).collect()
}

#[pymodule]
mod _engine {
    #[pymodule_export]
    use super::{
        available_kernels,
        convert::{CheckpointError, KernelsError},
        qwen3::{PyQwen3, PyQwen3Aligner, PyQwen3Clip},
        silero::PySilero,
        whisper::{PyClip, PyWhisper},
    };
}
