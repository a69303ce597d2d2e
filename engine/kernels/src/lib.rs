//! The arithmetic of transformer inference on CPUs.
//!
//! Every routine is written once against a 16-lane vector and compiled for each instruction set;
//! a [`Kernels`] value picks one at run time. Nothing here starts a thread. Matrices are passed as
//! lists of rows, so callers can share out rows or columns safely.
//!
//! An output row depends on its own input row only, through a fixed order of operations. However
//! the work is batched or divided, the results are the same to the bit.

mod attention;
mod blockwise;
mod buffer;
mod float;
mod linear;
mod logits;
mod lstm;
mod math;
mod narrow;
mod norm;
mod paged;
mod quantize;
mod simd;

pub use attention::AttentionMemory;
pub use blockwise::{BlockLinear, BlockRows};
pub use buffer::Tenure;
pub use float::FloatLinear;
pub use linear::{Epilogue, Linear};
pub use logits::{argmax, log_sum_exp};
pub use lstm::lstm_step;
pub use narrow::NarrowLinear;
pub use norm::{LayerNorm, RmsNorm};
pub use paged::PagedCache;
pub use quantize::QuantizedRows;
pub use simd::{Kernels, PANEL_COLUMNS, TILE_ROWS, UnavailableKernels};
