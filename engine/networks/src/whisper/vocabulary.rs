//! A row for each token. One int8 copy serves both to embed tokens and to project onto them.

use stenofarm_kernels::{Kernels, Linear, PANEL_COLUMNS};

use crate::checkpoint::Tensor;
use crate::{Result, Token};

/// What all tokens have in common moves every logit alike, so no int8 range is spent on it.
pub(super) struct Vocabulary {
    pub centred: Linear,
    mean: Vec<f32>,
}

impl Vocabulary {
    pub fn load(kernels: Kernels, table: &Tensor) -> Result<Self> {
        let (share, mut mean) = (1.0 / table.height as f32, vec![0.0; table.width]);
        let mut rows = Vec::new();
        for first in (0..table.height).step_by(PANEL_COLUMNS) {
            rows.clear();
            table.append_rows(first..table.height.min(first + PANEL_COLUMNS), &mut rows)?;
            for row in rows.chunks(table.width) {
                mean.iter_mut().zip(row).for_each(|(mean, weight)| *mean += weight * share);
            }
        }
        let bias = vec![0.0; table.height];
        let centred = Linear::from_reader(kernels, table.width, bias, |tokens, values| {
            table.append_rows(tokens, values)?;
            for row in values.chunks_mut(table.width) {
                row.iter_mut().zip(&mean).for_each(|(weight, mean)| *weight -= mean);
            }
            Ok::<_, crate::Error>(())
        })?;
        Ok(Self { centred, mean })
    }

    pub fn embedding(&self, token: Token) -> impl Iterator<Item = f32> {
        self.centred.weights(token as usize).into_iter().zip(&self.mean).map(|(x, mean)| x + mean)
    }
}
