//! Reads a folder in the Hugging Face layout: `config.json`, and safetensors whole or in shards.
//!
//! Tensors are read one at a time rather than mapped, so the files never count towards the
//! process's memory, and one that is cut short is an error rather than a signal.

use std::collections::{BTreeSet, HashMap};
use std::fmt::Display;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use safetensors::Dtype;
use safetensors::tensor::Metadata;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::{Error, Matrix, Result};

pub(crate) const CONFIG: &str = "config.json";
const WEIGHTS: &str = "model.safetensors";
const SHARD_INDEX: &str = "model.safetensors.index.json";
/// The format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;
const READ_BYTES: usize = 1 << 18;
/// Far above any real model, and low enough that no size or int8 sum can overflow.
pub(crate) const MAX_DIMENSION: usize = 1 << 16;
pub(crate) const MAX_VOCABULARY: usize = 1 << 24;

pub(crate) fn fault(path: &Path, problem: impl Display) -> Error {
    Error::Checkpoint(format!("{}: {problem}", path.display()))
}

pub(crate) fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let bytes = std::fs::read(path).map_err(|error| fault(path, error))?;
    serde_json::from_slice(&bytes).map_err(|error| fault(path, error))
}

/// Checks each of a config's sizes, given with its name and limit.
pub(crate) fn check_sizes(sizes: &[(&str, usize, usize)]) -> std::result::Result<(), String> {
    match sizes.iter().find(|(_, value, limit)| !(1..=*limit).contains(value)) {
        Some((name, value, limit)) => Err(format!("{name} is {value}, not between 1 and {limit}")),
        None => Ok(()),
    }
}

/// Appends the values in some bytes.
type Decode = fn(&[u8], &mut Vec<f32>);

/// A matrix in the type that its file has, for one too large to hold in `f32`.
pub(crate) struct Stored {
    bytes: Vec<u8>,
    row_bytes: usize,
    width: usize,
    decode: Decode,
}

impl Stored {
    pub fn rows(&self, rows: Range<usize>) -> Matrix {
        let mut values = Vec::with_capacity(rows.len() * self.width);
        let bytes = &self.bytes[rows.start * self.row_bytes..rows.end * self.row_bytes];
        (self.decode)(bytes, &mut values);
        Matrix::new(values, self.width)
    }
}

#[derive(Deserialize)]
struct ShardIndex {
    weight_map: HashMap<String, String>,
}

struct Shard {
    path: PathBuf,
    file: File,
    data_start: u64,
    tensors: Metadata,
}

impl Shard {
    fn open(path: PathBuf) -> Result<Self> {
        let file = File::open(&path).map_err(|error| fault(&path, error))?;
        match Self::read_header(&file) {
            Ok((data_start, tensors)) => Ok(Self { path, file, data_start, tensors }),
            Err(error) => Err(fault(&path, format!("not a whole safetensors file ({error})"))),
        }
    }

    fn read_header(file: &File) -> std::io::Result<(u64, Metadata)> {
        let size = file.metadata()?.len();
        let mut prefix = [0; 8];
        file.read_exact_at(&mut prefix, 0)?;
        let length = u64::from_le_bytes(prefix);
        if length > MAX_HEADER_BYTES.min(size) {
            return Err(std::io::Error::other("its header has an impossible length"));
        }
        let mut header = vec![0; length as usize];
        file.read_exact_at(&mut header, prefix.len() as u64)?;
        let tensors: Metadata = serde_json::from_slice(&header)?;
        let data_start = prefix.len() as u64 + length;
        let expected = data_start.saturating_add(tensors.data_len() as u64);
        if size != expected {
            return Err(std::io::Error::other(format!("{size} bytes instead of {expected}")));
        }
        Ok((data_start, tensors))
    }
}

pub(crate) struct Checkpoint {
    folder: PathBuf,
    shards: Vec<Shard>,
}

impl Checkpoint {
    pub fn open(folder: &Path) -> Result<Self> {
        let index = folder.join(SHARD_INDEX);
        let names = if index.exists() && !folder.join(WEIGHTS).exists() {
            read_json::<ShardIndex>(&index)?.weight_map.into_values().collect()
        } else {
            BTreeSet::from([WEIGHTS.to_owned()])
        };
        let shards = names.iter().map(|name| Shard::open(folder.join(name)));
        Ok(Self { folder: folder.to_owned(), shards: shards.collect::<Result<_>>()? })
    }

    pub fn contains(&self, name: &str) -> bool {
        self.shards.iter().any(|shard| shard.tensors.info(name).is_some())
    }

    pub fn has_prefix(&self, prefix: &str) -> bool {
        let mut names = self.shards.iter().flat_map(|shard| shard.tensors.offset_keys());
        names.any(|name| name.starts_with(prefix))
    }

    pub fn fault(&self, problem: impl Display) -> Error {
        fault(&self.folder, problem)
    }

    /// Reads a tensor that must have the given shape and only finite values.
    pub fn read(&self, name: &str, shape: &[usize]) -> Result<Vec<f32>> {
        let mut values = Vec::new();
        self.scan(name, shape, |_, part| {
            // Not sooner: until the file agrees with it, the shape may be absurd.
            values.reserve_exact(shape.iter().product::<usize>() - values.len());
            values.extend_from_slice(part);
        })?;
        Ok(values)
    }

    /// Reads a matrix as [`Self::read`] does, and leaves it in its own type.
    pub fn read_stored(&self, name: &str, height: usize, width: usize) -> Result<Stored> {
        let mut bytes = Vec::new();
        let decode = self.scan(name, &[height, width], |part, values| {
            bytes.reserve_exact(part.len() / values.len() * height * width - bytes.len());
            bytes.extend_from_slice(part);
        })?;
        Ok(Stored { row_bytes: bytes.len() / height, bytes, width, decode })
    }

    /// Checks a tensor, and shows `take` each part of it as bytes and as values.
    fn scan(
        &self,
        name: &str,
        shape: &[usize],
        mut take: impl FnMut(&[u8], &[f32]),
    ) -> Result<Decode> {
        let found = self.shards.iter().find_map(|shard| Some((shard, shard.tensors.info(name)?)));
        let (shard, info) = found.ok_or_else(|| self.fault(format!("tensor {name} is missing")))?;
        let fault = |problem: String| fault(&shard.path, format!("tensor {name} {problem}"));
        if info.shape != shape {
            return Err(fault(format!("is {:?}, but {CONFIG} implies {shape:?}", info.shape)));
        }
        let decode = match info.dtype {
            Dtype::F32 => decode_f32,
            Dtype::F16 => decode_f16,
            Dtype::BF16 => decode_bf16,
            other => return Err(fault(format!("is {other:?}, not F32, F16 or BF16"))),
        };
        let (start, end) = info.data_offsets;
        let mut values = Vec::new();
        let mut buffer = vec![0; READ_BYTES.min(end - start)];
        for offset in (start..end).step_by(READ_BYTES) {
            let bytes = &mut buffer[..READ_BYTES.min(end - offset)];
            let read = shard.file.read_exact_at(bytes, shard.data_start + offset as u64);
            read.map_err(|error| fault(format!("cannot be read ({error})")))?;
            values.clear();
            decode(bytes, &mut values);
            // `all` would stop early, and so could not be vectorised.
            if !values.iter().fold(true, |finite, value| finite & value.is_finite()) {
                return Err(fault("holds values that are not finite".to_owned()));
            }
            take(bytes, &values);
        }
        Ok(decode)
    }
}

fn decode_f32(bytes: &[u8], values: &mut Vec<f32>) {
    values.extend(bytes.as_chunks().0.iter().map(|&value| f32::from_le_bytes(value)));
}

fn decode_f16(bytes: &[u8], values: &mut Vec<f32>) {
    let halves: Vec<_> = bytes.as_chunks().0.iter().map(|&half| f16::from_le_bytes(half)).collect();
    values.extend(halves.to_f32_vec());
}

fn decode_bf16(bytes: &[u8], values: &mut Vec<f32>) {
    values.extend(bytes.as_chunks().0.iter().map(|&half| bf16::from_le_bytes(half).to_f32()));
}
