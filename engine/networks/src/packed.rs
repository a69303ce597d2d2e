//! Keeps packed layers in files, so that the next process maps them instead of packing them again.
//!
//! The files are only a shortcut: a layer that cannot be mapped is packed, and one that cannot be
//! written is used all the same.

use std::fs::{self, File};
use std::io::{self, BufWriter};
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

use stenofarm_kernels::{Kernels, Linear};

use crate::Result;

const WRITE_BYTES: usize = 1 << 20;

pub(crate) fn map_or_pack(
    path: &Path,
    kernels: Kernels,
    inputs: usize,
    bias: Vec<f32>,
    pack: impl FnOnce(Vec<f32>) -> Result<Linear>,
) -> Result<Linear> {
    File::open(path).and_then(|file| Linear::mapped(kernels, inputs, &bias, &file)).or_else(|_| {
        let linear = pack(bias)?;
        let _ = keep(&linear, path);
        Ok(linear)
    })
}

/// A file gets its name only once it is whole on the disk, and is never changed after that.
fn keep(linear: &Linear, path: &Path) -> io::Result<()> {
    static DRAFTS: AtomicUsize = AtomicUsize::new(0);
    let number = DRAFTS.fetch_add(1, Ordering::Relaxed);
    let draft = path.with_file_name(format!("draft-{}-{number}", std::process::id()));
    let mut out = BufWriter::with_capacity(WRITE_BYTES, File::create_new(&draft)?);
    let written = linear.write_to(&mut out).and_then(|()| out.into_inner()?.sync_data());
    written.and_then(|()| fs::rename(&draft, path)).inspect_err(|_| drop(fs::remove_file(&draft)))
}
