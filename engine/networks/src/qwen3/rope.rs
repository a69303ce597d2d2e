//! Rotary positions, which pair each channel of a head's first half with one of its second.

use crate::Matrix;

pub(super) struct Rope {
    /// Radians for each position. In `f32`, because the reference rounds its angles so.
    rates: Vec<f32>,
}

impl Rope {
    pub fn new(base: f32, head_size: usize) -> Self {
        let rate = |pair| 1.0 / base.powf(2.0 * pair as f32 / head_size as f32);
        Self { rates: (0..head_size / 2).map(rate).collect() }
    }

    /// A row for each position: its cosines, then its sines.
    pub fn turns(&self, positions: impl Iterator<Item = usize>) -> Matrix {
        let mut values = Vec::new();
        for position in positions {
            let angles = self.rates.iter().map(|rate| position as f32 * rate);
            values.extend(angles.clone().map(f32::cos).chain(angles.map(f32::sin)));
        }
        Matrix::new(values, 2 * self.rates.len())
    }
}

/// Turns a head by a row of [`Rope::turns`].
pub(super) fn turn(head: &mut [f32], by: &[f32]) {
    let (cosines, sines) = by.split_at(by.len() / 2);
    let (first, second) = head.split_at_mut(cosines.len());
    for ((x, y), (cos, sin)) in first.iter_mut().zip(second).zip(cosines.iter().zip(sines)) {
        (*x, *y) = (*x * cos - *y * sin, *y * cos + *x * sin);
    }
}
