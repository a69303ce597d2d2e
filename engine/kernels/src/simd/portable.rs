//! Plain Rust, for any CPU. The compiler vectorises what it can.

use std::array::from_fn;

use super::vector::{LANES, Line, Vector, arithmetic, blocks};

/// Adding this leaves no room for a fraction, so the sum is rounded without a library call.
const ROUNDER: f32 = (3 << 22) as f32;

#[derive(Clone, Copy)]
pub(crate) struct Portable([f32; LANES]);

impl Portable {
    #[inline(always)]
    fn zip(self, other: Self, combine: impl Fn(f32, f32) -> f32) -> Self {
        Self(from_fn(|i| combine(self.0[i], other.0[i])))
    }
}

arithmetic!(
    Portable,
    |a, b| a.zip(b, |x, y| x + y),
    a.zip(b, |x, y| x - y),
    a.zip(b, |x, y| x * y),
);

// SAFETY: there is no unsafe code here.
unsafe impl Vector for Portable {
    #[inline(always)]
    fn splat(value: f32) -> Self {
        Self([value; LANES])
    }

    #[inline(always)]
    fn load(values: &[f32; LANES]) -> Self {
        Self(*values)
    }

    #[inline(always)]
    fn to_array(self) -> [f32; LANES] {
        self.0
    }

    #[inline(always)]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        self * factor + addend
    }

    #[inline(always)]
    fn max(self, other: Self) -> Self {
        self.zip(other, |x, y| if x > y { x } else { y })
    }

    #[inline(always)]
    fn min(self, other: Self) -> Self {
        self.zip(other, |x, y| if x < y { x } else { y })
    }

    #[inline(always)]
    fn round(self) -> Self {
        self + Self::splat(ROUNDER) - Self::splat(ROUNDER)
    }

    #[inline(always)]
    fn times_power_of_two(self, exponent: Self) -> Self {
        self.zip(exponent, |x, e| {
            f32::from_bits(x.to_bits().wrapping_add((e + ROUNDER).to_bits() << 23))
        })
    }

    #[inline(always)]
    fn swap_lanes<const DISTANCE: usize>(self) -> Self {
        Self(from_fn(|i| self.0[i ^ DISTANCE]))
    }

    #[inline(always)]
    fn interleave_bytes(vectors: [Self; 4]) -> Line {
        Line(from_fn(|i| from_fn(|v| (vectors[v].0[i] + ROUNDER).to_bits() as i8)))
    }

    fn microkernel<const ROWS: usize, const SIGNED: bool>(
        rows: &[Line],
        _sums: &[i32; ROWS],
        panel: &[Line],
    ) -> [[Self; 4]; ROWS] {
        let blocks = blocks::<ROWS>(rows, panel);
        let mut totals = [[[0; LANES]; 4]; ROWS];
        for (depth, block) in blocks.iter().enumerate() {
            // Widened and gathered by column, a block gives dot products that auto-vectorise.
            let mut columns = [[[[0; 4]; LANES]; LANES]; 4];
            for (index, line) in block.iter().enumerate() {
                for lane in 0..LANES {
                    columns[index % 4][lane][index / 4] = line.0[lane].map(i16::from);
                }
            }
            for r in 0..ROWS {
                let row = rows[r * blocks.len() + depth].0.map(|quad| quad.map(i16::from));
                let totals = totals[r].as_flattened_mut();
                for (total, column) in totals.iter_mut().zip(columns.as_flattened()) {
                    let pairs = row.as_flattened().iter().zip(column.as_flattened());
                    *total += pairs.map(|(&a, &b)| i32::from(a) * i32::from(b)).sum::<i32>();
                }
            }
        }
        totals.map(|row| row.map(|lanes: [i32; LANES]| Self(lanes.map(|total| total as f32))))
    }
}
