//! A dense matrix, and the lists of row slices in which the kernels take it.

use std::ops::Range;

/// A row-major `f32` matrix, at least one column wide.
#[derive(Clone)]
pub struct Matrix {
    values: Vec<f32>,
    width: usize,
}

impl Matrix {
    pub(crate) fn new(values: Vec<f32>, width: usize) -> Self {
        assert!(width > 0 && values.len().is_multiple_of(width));
        Self { values, width }
    }

    pub(crate) fn zeros(height: usize, width: usize) -> Self {
        Self::new(vec![0.0; height * width], width)
    }

    pub fn height(&self) -> usize {
        self.values.len() / self.width
    }

    pub fn width(&self) -> usize {
        self.width
    }

    pub fn into_values(self) -> Vec<f32> {
        self.values
    }

    pub(crate) fn row(&self, index: usize) -> &[f32] {
        self.span(index..index + 1)
    }

    /// Returns consecutive rows as one slice.
    pub(crate) fn span(&self, rows: Range<usize>) -> &[f32] {
        &self.values[rows.start * self.width..rows.end * self.width]
    }

    pub(crate) fn rows(&self) -> Vec<&[f32]> {
        self.values.chunks(self.width).collect()
    }

    pub(crate) fn rows_mut(&mut self) -> Vec<&mut [f32]> {
        self.values.chunks_mut(self.width).collect()
    }

    /// Returns a matrix of the same shape, each of whose rows `fill` writes from this one's.
    pub(crate) fn map_rows(&self, fill: impl Fn(&[f32], &mut [f32])) -> Self {
        let mut mapped = Self::zeros(self.height(), self.width);
        for (row, out) in self.values.chunks(self.width).zip(mapped.values.chunks_mut(self.width)) {
            fill(row, out);
        }
        mapped
    }

    /// Returns the rows of the `index`th strip of `width` columns.
    pub(crate) fn strip(&self, index: usize, width: usize) -> Vec<&[f32]> {
        self.values.chunks(self.width).map(|row| &row[index * width..][..width]).collect()
    }

    /// Splits the columns into strips of `width`, and returns the rows of each. The last may be
    /// narrower.
    pub(crate) fn strips_mut(&mut self, width: usize) -> Vec<Vec<&mut [f32]>> {
        let count = self.width.div_ceil(width);
        strips(self.values.chunks_mut(self.width), count, width)
    }
}

/// Splits as [`Matrix::strips_mut`] does, for separately allocated rows.
pub(crate) fn strips_of_rows(rows: &mut [Vec<f32>], width: usize) -> Vec<Vec<&mut [f32]>> {
    let count = rows.first().map_or(0, |row| row.len().div_ceil(width));
    strips(rows.iter_mut().map(Vec::as_mut_slice), count, width)
}

fn strips<'a>(
    rows: impl ExactSizeIterator<Item = &'a mut [f32]>,
    count: usize,
    width: usize,
) -> Vec<Vec<&'a mut [f32]>> {
    let mut strips: Vec<_> = (0..count).map(|_| Vec::with_capacity(rows.len())).collect();
    for row in rows {
        for (strip, part) in strips.iter_mut().zip(row.chunks_mut(width)) {
            strip.push(part);
        }
    }
    strips
}
