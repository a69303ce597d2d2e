//! Random tensors and a config, written as a checkpoint.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use half::{bf16, f16};
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde_json::{Value, json};

pub struct Fixture {
    pub config: Value,
    /// Each with its shape.
    pub tensors: BTreeMap<String, (Vec<usize>, Vec<f32>)>,
}

impl Fixture {
    pub fn add_biased(&mut self, name: &str, shape: &[usize]) {
        self.add(&format!("{name}.weight"), shape);
        self.add(&format!("{name}.bias"), &shape[..1]);
    }

    /// The values are exact in every type that a checkpoint may use.
    pub fn add(&mut self, name: &str, shape: &[usize]) {
        let mut rng = fastrand::Rng::with_seed(self.tensors.len() as u64);
        let values = (0..shape.iter().product()).map(|_| f32::from(rng.i8(..)) / 256.0).collect();
        self.tensors.insert(name.to_owned(), (shape.to_vec(), values));
    }

    pub fn write(&self, name: &str) -> PathBuf {
        self.write_as(name, Dtype::F32, 1)
    }

    /// Replaces the temporary folder called `name`.
    pub fn write_as(&self, name: &str, dtype: Dtype, shards: usize) -> PathBuf {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
        if folder.exists() {
            fs::remove_dir_all(&folder).unwrap();
        }
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join("config.json"), self.config.to_string()).unwrap();
        let mut weight_map = BTreeMap::new();
        for shard in 0..shards {
            let stem = if shards == 1 { "model".to_owned() } else { format!("model-{shard}") };
            let file = format!("{stem}.safetensors");
            let tensors = self.tensors.iter().skip(shard).step_by(shards);
            let encoded: Vec<_> = tensors.clone().map(|(_, t)| encode(&t.1, dtype)).collect();
            let views = tensors.clone().zip(&encoded).map(|((name, (shape, _)), bytes)| {
                (name, TensorView::new(dtype, shape.clone(), bytes).unwrap())
            });
            fs::write(folder.join(&file), safetensors::serialize(views, None).unwrap()).unwrap();
            weight_map.extend(tensors.map(|(name, _)| (name, file.clone())));
        }
        if shards > 1 {
            let index = json!({ "weight_map": weight_map }).to_string();
            fs::write(folder.join("model.safetensors.index.json"), index).unwrap();
        }
        folder
    }
}

fn encode(values: &[f32], dtype: Dtype) -> Vec<u8> {
    let values = values.iter().copied();
    match dtype {
        Dtype::F16 => values.flat_map(|x| f16::from_f32(x).to_le_bytes()).collect(),
        Dtype::BF16 => values.flat_map(|x| bf16::from_f32(x).to_le_bytes()).collect(),
        // Any other type of four bytes.
        _ => values.flat_map(f32::to_le_bytes).collect(),
    }
}
