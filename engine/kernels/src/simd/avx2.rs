//! AVX2 with FMA and F16C: a vector is two registers.

// SAFETY, for every block: the CPU has these instructions (see `Vector`), and the transmuted types
// are plain bytes of one size.
#![allow(clippy::undocumented_unsafe_blocks)]

use std::arch::x86_64::*;
use std::mem::transmute;

use super::vector::{LANES, Line, PANEL_COLUMNS, Vector, arithmetic, blocks};
use super::{Half, prefetch};

#[derive(Clone, Copy)]
pub(crate) struct Avx2([__m256; 2]);

/// Applies a function to the low halves of its arguments, then to the high halves.
macro_rules! halves {
    ($function:expr, $($vector:expr),+) => {
        Avx2(unsafe { [$function($($vector.0[0]),+), $function($($vector.0[1]),+)] })
    };
}

arithmetic!(
    Avx2,
    |a, b| halves!(_mm256_add_ps, a, b),
    halves!(_mm256_sub_ps, a, b),
    halves!(_mm256_mul_ps, a, b),
);

// SAFETY: memory is reached through references only; a prefetch reads nothing.
unsafe impl Vector for Avx2 {
    #[inline(always)]
    fn splat(value: f32) -> Self {
        Self([unsafe { _mm256_set1_ps(value) }; 2])
    }

    #[inline(always)]
    fn load(values: &[f32; LANES]) -> Self {
        Self(unsafe { transmute::<[f32; LANES], [__m256; 2]>(*values) })
    }

    #[inline(always)]
    fn load_f16(halves: &[Half; LANES]) -> Self {
        unsafe {
            let [low, high] = transmute::<[Half; LANES], [__m128i; 2]>(*halves);
            Self([_mm256_cvtph_ps(low), _mm256_cvtph_ps(high)])
        }
    }

    #[inline(always)]
    fn prefetch(address: *const i8) {
        prefetch::to_l2(address);
    }

    #[inline(always)]
    fn to_array(self) -> [f32; LANES] {
        unsafe { transmute(self.0) }
    }

    #[inline(always)]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        halves!(_mm256_fmadd_ps, self, factor, addend)
    }

    #[inline(always)]
    fn max(self, other: Self) -> Self {
        halves!(_mm256_max_ps, self, other)
    }

    #[inline(always)]
    fn min(self, other: Self) -> Self {
        halves!(_mm256_min_ps, self, other)
    }

    #[inline(always)]
    fn round(self) -> Self {
        halves!(_mm256_round_ps::<_MM_FROUND_NO_EXC>, self)
    }

    #[inline(always)]
    fn times_power_of_two(mut self, exponent: Self) -> Self {
        for h in 0..2 {
            self.0[h] = unsafe {
                let shifted = _mm256_slli_epi32::<23>(_mm256_cvtps_epi32(exponent.0[h]));
                _mm256_castsi256_ps(_mm256_add_epi32(_mm256_castps_si256(self.0[h]), shifted))
            };
        }
        self
    }

    #[inline(always)]
    fn swap_lanes<const DISTANCE: usize>(self) -> Self {
        match DISTANCE {
            1 => halves!(_mm256_permute_ps::<0b10_11_00_01>, self),
            2 => halves!(_mm256_permute_ps::<0b01_00_11_10>, self),
            4 => halves!(_mm256_permute2f128_ps::<1>, self, self),
            _ => Self([self.0[1], self.0[0]]),
        }
    }

    #[inline(always)]
    fn interleave_bytes(vectors: [Self; 4]) -> Line {
        unsafe {
            let mut quads = [_mm256_setzero_si256(); 2];
            for h in 0..2 {
                for vector in vectors {
                    let byte = _mm256_slli_epi32::<24>(_mm256_cvtps_epi32(vector.0[h]));
                    quads[h] = _mm256_or_si256(_mm256_srli_epi32::<8>(quads[h]), byte);
                }
            }
            transmute(quads)
        }
    }

    /// Returns the magnitude of each negative value, which is what `add_block` loses on it.
    #[inline(always)]
    fn correction_term(self) -> Self {
        (Self::splat(0.0) - self).max(Self::splat(0.0))
    }

    #[inline(always)]
    fn microkernel<const ROWS: usize, const SIGNED: bool>(
        rows: &[Line],
        sums: &[i32; ROWS],
        panel: &[Line],
    ) -> [[Self; 4]; ROWS] {
        let blocks = blocks::<ROWS>(rows, panel);
        unsafe {
            let mut totals = [[_mm256_setzero_si256(); 8]; ROWS];
            if SIGNED {
                for r in 0..ROWS {
                    totals[r] = [_mm256_set1_epi32(sums[r]); 8];
                }
            }
            // The 16 registers fit only one row's accumulators. Later rows find the block in the L1
            // cache.
            for (depth, block) in blocks.iter().enumerate() {
                for r in 0..ROWS {
                    let line = &rows[r * blocks.len() + depth];
                    totals[r] = add_block::<ROWS, SIGNED>(totals[r], r, line, block);
                }
            }
            let mut products = [[Self::splat(0.0); 4]; ROWS];
            for r in 0..ROWS {
                for strip in 0..8 {
                    products[r][strip / 2].0[strip % 2] = _mm256_cvtepi32_ps(totals[r][strip]);
                }
            }
            products
        }
    }
}

/// Accumulates one line's products with a block. With no magnitude above 127 on the unsigned side,
/// the 16-bit pair sums of `vpmaddubsw` cannot saturate.
///
/// A signed line supplies its magnitudes, and its signs move to the weights. Negating those would
/// occupy the multiply ports, so their bits are flipped instead, which gives one less. The row's
/// sum of correction terms makes up for that.
#[inline(always)]
fn add_block<const ROWS: usize, const SIGNED: bool>(
    mut totals: [__m256i; 8],
    row: usize,
    line: &Line,
    block: &[Line; PANEL_COLUMNS],
) -> [__m256i; 8] {
    unsafe {
        let ones = _mm256_set1_epi16(1);
        // The rows share the prefetching, so that memory is kept busy during all of them.
        let share = 4_usize.div_ceil(ROWS);
        for (quad, lines) in line.0.iter().zip(block.as_chunks::<4>().0) {
            for k in 0..share {
                prefetch::ahead_of::<ROWS>(&lines[(row * share + k) % 4]);
            }
            let quad = _mm256_set1_epi32(transmute::<[i8; 4], i32>(*quad));
            let magnitudes = if SIGNED { _mm256_abs_epi8(quad) } else { quad };
            let flips = _mm256_cmpgt_epi8(_mm256_setzero_si256(), quad);
            for c in 0..4 {
                for h in 0..2 {
                    let weights = transmute::<&Line, &[__m256i; 2]>(&lines[c])[h];
                    let weights = if SIGNED { _mm256_xor_si256(weights, flips) } else { weights };
                    let dot = _mm256_madd_epi16(_mm256_maddubs_epi16(magnitudes, weights), ones);
                    totals[2 * c + h] = _mm256_add_epi32(totals[2 * c + h], dot);
                }
            }
        }
    }
    totals
}
