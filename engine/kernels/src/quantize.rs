//! Rows of `f32` to rows of int8, with one scale each.
//!
//! Transformers have a few channels hundreds of times larger than the rest, and a scale that fits
//! those rounds the rest to zero. So each row is first turned by a fixed rotation (a Hadamard
//! transform with scrambled signs) that spreads every channel over its neighbours. Both sides of a
//! product are turned alike, which leaves the product as it was and needs no calibration.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;

use crate::Kernels;
use crate::buffer::{Buffer, Tenure};
use crate::simd::{LANES, LINE, Line, PANEL_COLUMNS, Products, Tiler, Vector, vectorized};

pub(crate) const INT8_MAX: f32 = 127.0;
/// The least range given to a scale, so that a row of zeros divides safely.
pub(crate) const MIN_RANGE: f32 = 1e-12;

/// Arbitrary signs. Without them, the mean of a row would gather in one channel.
const SIGNS: [[f32; LANES]; 8] = {
    let bits: u128 = 0x243F_6A88_85A3_08D3_1319_8A2E_0370_7344;
    let mut signs = [[1.0; LANES]; 8];
    let mut i = 0;
    while i < 128 {
        if bits >> i & 1 == 1 {
            signs[i / LANES][i % LANES] = -1.0;
        }
        i += 1;
    }
    signs
};

/// The left side of a product, for any [`Linear`](crate::Linear) of the same width and kernels.
pub struct QuantizedRows {
    pub(crate) width: usize,
    lines: Vec<Line>,
    pub(crate) scales: Vec<f32>,
    sums: Vec<i32>,
}

impl QuantizedRows {
    /// Quantises one or more rows of equal width.
    pub fn new(kernels: Kernels, rows: &[&[f32]]) -> Self {
        quantize(kernels, rows)
    }

    /// Adds rows of the same width after these.
    pub fn append(&mut self, rows: &Self) {
        assert_eq!(self.width, rows.width);
        self.lines.extend_from_slice(&rows.lines);
        self.scales.extend_from_slice(&rows.scales);
        self.sums.extend_from_slice(&rows.sums);
    }

    pub fn count(&self) -> usize {
        self.scales.len()
    }

    fn depth(&self) -> usize {
        self.width.div_ceil(LINE)
    }

    /// The unscaled products of `ROWS` rows, from `first`, with one of [`Panels`].
    #[inline(always)]
    pub(crate) fn times<'a, V: Vector, const ROWS: usize>(
        &'a self,
        tiler: &'a mut Tiler,
        first: usize,
        panel: &[Line],
    ) -> Products<'a, V, ROWS> {
        let lines = &self.lines[first * self.depth()..][..ROWS * self.depth()];
        let sums = self.sums[first..].first_chunk().expect("a sum for each row");
        tiler.multiply::<V, ROWS, true>(lines, sums, panel)
    }
}

/// The right side of a product: each given row is one column of a panel.
pub(crate) struct Panels {
    pub width: usize,
    lines: Buffer<Line>,
    scales: Vec<[[f32; LANES]; 4]>,
}

impl Panels {
    /// Has room for so many columns, and no more.
    pub fn with_capacity(width: usize, columns: usize, tenure: Tenure) -> Self {
        let panels = columns.div_ceil(PANEL_COLUMNS);
        Self {
            width,
            lines: Buffer::filled(
                tenure,
                Line::ZERO,
                panels * PANEL_COLUMNS * width.div_ceil(LINE),
            ),
            scales: Vec::with_capacity(panels),
        }
    }

    /// Takes up what [`Self::write_to`] wrote.
    pub fn mapped(width: usize, columns: usize, file: &File) -> io::Result<Self> {
        let panels = columns.div_ceil(PANEL_COLUMNS);
        let lines = panels * PANEL_COLUMNS * width.div_ceil(LINE);
        let mut bytes = vec![0; panels * PANEL_COLUMNS * size_of::<f32>()];
        if file.metadata()?.len() != (lines * LINE + bytes.len()) as u64 {
            return Err(io::ErrorKind::InvalidData.into());
        }
        file.read_exact_at(&mut bytes, (lines * LINE) as u64)?;
        let mut scales = vec![[[0.0; LANES]; 4]; panels];
        let values = scales.as_flattened_mut().as_flattened_mut();
        values.iter_mut().zip(bytes.as_chunks().0).for_each(|(x, b)| *x = f32::from_ne_bytes(*b));
        Ok(Self { width, lines: Buffer::mapped(file, lines)?, scales })
    }

    pub fn write_to(&self, out: &mut impl Write) -> io::Result<()> {
        for line in self.lines.iter() {
            out.write_all(line.0.map(|quad| quad.map(i8::cast_unsigned)).as_flattened())?;
        }
        let mut scales = self.scales.as_flattened().as_flattened().iter();
        scales.try_for_each(|scale| out.write_all(&scale.to_ne_bytes()))
    }

    /// Adds a panel. Columns that are not given are zero.
    pub fn push(&mut self, kernels: Kernels, columns: &[&[f32]]) {
        let columns = QuantizedRows::new(kernels, columns);
        assert!(columns.width == self.width && columns.count() <= PANEL_COLUMNS);
        let length = PANEL_COLUMNS * columns.depth();
        transpose_into(kernels, &columns, &mut self.lines[self.scales.len() * length..][..length]);
        let mut scales = [[0.0; LANES]; 4];
        scales.as_flattened_mut()[..columns.count()].copy_from_slice(&columns.scales);
        self.scales.push(scales);
    }

    pub fn count(&self) -> usize {
        self.scales.len()
    }

    #[inline(always)]
    pub fn get(&self, panel: usize) -> (&[Line], &[[f32; LANES]; 4]) {
        let length = PANEL_COLUMNS * self.width.div_ceil(LINE);
        (&self.lines[panel * length..][..length], &self.scales[panel])
    }
}

vectorized! {
    fn transpose_into<V>(columns: &QuantizedRows, panel: &mut [Line]) {
        let depth = columns.depth();
        for (d, block) in panel.as_chunks_mut::<PANEL_COLUMNS>().0.iter_mut().enumerate() {
            transpose_block::<V>(columns.lines[d..].iter().step_by(depth), block);
        }
    }
}

vectorized! {
    /// Gives back a column that was pushed, but for its rounding.
    pub(crate) fn restore<V>(panels: &Panels, column: usize) -> Vec<f32> {
        let ((panel, scales), c) = (panels.get(column / PANEL_COLUMNS), column % PANEL_COLUMNS);
        let depth = panels.width.div_ceil(LINE);
        let signs = &SIGNS.as_flattened()[..if depth.is_multiple_of(2) { 2 * LINE } else { LINE }];
        // The transform is its own inverse. It scrambles the signs first, so that is done twice.
        let mut row = Vec::with_capacity(depth * LINE);
        for (i, sign) in (0..depth * LINE).zip(signs.iter().cycle()) {
            let line = &panel[i / LINE * PANEL_COLUMNS + 4 * (i % LANES) + c / LANES];
            let byte = line.0[c % LANES][i % LINE / LANES] ^ V::WEIGHT_OFFSET.cast_signed();
            row.push(f32::from(byte) * sign);
        }
        let mut turned = vec![V::splat(0.0); 4 * depth];
        let (_, gain) = turn(&row, &mut turned);
        for (index, values) in turned.iter().enumerate() {
            let factor = V::splat(scales.as_flattened()[c] / gain);
            let signs = V::load_at(signs, index * LANES % signs.len());
            (*values * factor * signs).store_at(&mut row, index * LANES);
        }
        row.truncate(panels.width);
        row
    }
}

/// Lays out one line of each column as a block of a panel.
#[inline(always)]
pub(crate) fn transpose_block<'a, V: Vector>(
    columns: impl Iterator<Item = &'a Line>,
    block: &mut [Line; PANEL_COLUMNS],
) {
    let offset = u32::from_ne_bytes([V::WEIGHT_OFFSET; 4]);
    for (c, line) in (0..PANEL_COLUMNS).zip(columns) {
        for (q, quad) in line.0.iter().enumerate() {
            // Adding 128 to a byte flips its top bit, so four are offset at once.
            let bytes = u32::from_ne_bytes(quad.map(i8::cast_unsigned)) ^ offset;
            block[4 * q + c / LANES].0[c % LANES] = bytes.to_ne_bytes().map(u8::cast_signed);
        }
    }
}

vectorized! {
    fn quantize<V>(rows: &[&[f32]]) -> QuantizedRows {
        let width = rows[0].len();
        let depth = width.div_ceil(LINE);
        let mut quantized = QuantizedRows {
            width,
            lines: vec![Line::ZERO; rows.len() * depth],
            scales: Vec::with_capacity(rows.len()),
            sums: Vec::with_capacity(rows.len()),
        };
        let mut turned = vec![V::splat(0.0); 4 * depth];
        for (row, lines) in rows.iter().zip(quantized.lines.chunks_exact_mut(depth)) {
            assert_eq!(row.len(), width);
            let (range, gain) = turn(row, &mut turned);
            let factor = V::splat(INT8_MAX / range);
            let mut sum = V::splat(0.0);
            for (line, group) in lines.iter_mut().zip(turned.as_chunks::<4>().0) {
                let mut x = [factor; 4];
                for i in 0..4 {
                    x[i] = (group[i] * factor).round();
                }
                sum = sum + ((x[0].summand() + x[1].summand()) + (x[2].summand() + x[3].summand()));
                *line = V::interleave_bytes(x);
            }
            quantized.scales.push(range / (INT8_MAX * gain));
            quantized.sums.push(sum.total().first() as i32);
        }
        quantized
    }
}

/// Rotates in groups of two lines if those fill `turned`, and else of one.
#[inline(always)]
fn turn<V: Vector>(row: &[f32], turned: &mut [V]) -> (f32, f32) {
    if turned.len().is_multiple_of(8) {
        rotate::<V, 8>(row, turned)
    } else {
        rotate::<V, 4>(row, turned)
    }
}

/// Turns `row` in groups of `N` vectors. Gives the largest magnitude, and how much longer the
/// row has become.
#[inline(always)]
pub(crate) fn rotate<V: Vector, const N: usize>(row: &[f32], turned: &mut [V]) -> (f32, f32) {
    let mut range = V::splat(MIN_RANGE);
    let whole = row.as_chunks::<LANES>().0.as_chunks::<N>().0;
    let mut last;
    for (index, group) in turned.as_chunks_mut::<N>().0.iter_mut().enumerate() {
        let values = if let Some(values) = whole.get(index) {
            values
        } else {
            let tail = &row[index * N * LANES..];
            last = [[0.0; LANES]; N];
            last.as_flattened_mut()[..tail.len()].copy_from_slice(tail);
            &last
        };
        let mut x = [V::splat(0.0); N];
        for i in 0..N {
            x[i] = V::load(&values[i]) * V::load(&SIGNS[i]);
            x[i] = mix_lanes::<V, 2>(mix_lanes::<V, 1>(x[i]));
            x[i] = mix_lanes::<V, 8>(mix_lanes::<V, 4>(x[i]));
        }
        let x = mix_vectors::<V, N, 4>(mix_vectors::<V, N, 2>(mix_vectors::<V, N, 1>(x)));
        let mut largest = x[0].abs();
        for i in 1..N {
            largest = largest.max(x[i].abs());
        }
        range = range.max(largest);
        *group = x;
    }
    (range.peak().first(), ((N * LANES) as f32).sqrt())
}

/// Replaces each pair of lanes `DISTANCE` apart by their sum and difference.
#[inline(always)]
fn mix_lanes<V: Vector, const DISTANCE: usize>(x: V) -> V {
    let mut signs = [1.0; LANES];
    for i in 0..LANES {
        if i & DISTANCE != 0 {
            signs[i] = -1.0;
        }
    }
    x.mul_add(V::load(&signs), x.swap_lanes::<DISTANCE>())
}

/// The same for whole vectors.
#[inline(always)]
fn mix_vectors<V: Vector, const N: usize, const DISTANCE: usize>(mut x: [V; N]) -> [V; N] {
    for i in 0..N {
        if i & DISTANCE != 0 {
            (x[i - DISTANCE], x[i]) = (x[i - DISTANCE] + x[i], x[i - DISTANCE] - x[i]);
        }
    }
    x
}
