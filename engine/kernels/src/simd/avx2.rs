//! AVX2 with FMA and F16C: a vector is two registers.

// Every block has the same grounds: the CPU has these instructions (see `Vector`), and the
// transmuted types are plain bytes of one size.
#![allow(clippy::undocumented_unsafe_blocks)]

use std::arch::x86_64::*;
use std::mem::transmute;

use super::Half;
use super::vector::{LANES, Line, Vector, arithmetic, blocks};

/// How far ahead of its reads a product asks for weights.
const PREFETCH_LINES: usize = 64;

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
    fn load_halves(halves: &[Half; LANES]) -> Self {
        unsafe {
            let [low, high] = transmute::<[Half; LANES], [__m128i; 2]>(*halves);
            Self([_mm256_cvtph_ps(low), _mm256_cvtph_ps(high)])
        }
    }

    #[inline(always)]
    fn prefetch(address: *const i8) {
        unsafe { _mm_prefetch::<_MM_HINT_T0>(address) }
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

    #[inline(always)]
    fn tile<const ROWS: usize, const SIGNED: bool>(
        rows: &[Line],
        _sums: &[i32; ROWS],
        panel: &[Line],
    ) -> [[Self; 4]; ROWS] {
        let blocks = blocks::<ROWS>(rows, panel);
        unsafe {
            let ones = _mm256_set1_epi16(1);
            let mut totals = [[_mm256_setzero_si256(); ROWS]; 8];
            for (depth, block) in blocks.iter().enumerate() {
                let mut lines = [&Line::ZERO; ROWS];
                for r in 0..ROWS {
                    lines[r] = &rows[r * blocks.len() + depth];
                }
                // Sixteen registers hold eight columns of a tile, so a block is read in strips.
                for strip in 0..8 {
                    for line in &block[8 * strip..][..8] {
                        let ahead = std::ptr::from_ref(line).wrapping_add(PREFETCH_LINES);
                        _mm_prefetch::<_MM_HINT_T0>(ahead.cast());
                    }
                    let mut running = totals[strip];
                    for q in 0..LANES {
                        let line = &block[4 * q + strip / 2];
                        let weights = transmute::<&Line, &[__m256i; 2]>(line)[strip % 2];
                        for r in 0..ROWS {
                            let quad = _mm256_set1_epi32(transmute::<[i8; 4], i32>(lines[r].0[q]));
                            // With neither side above 127, the 16-bit pair sums cannot saturate.
                            let pairs = if SIGNED {
                                let magnitudes = _mm256_abs_epi8(weights);
                                _mm256_maddubs_epi16(magnitudes, _mm256_sign_epi8(quad, weights))
                            } else {
                                _mm256_maddubs_epi16(quad, weights)
                            };
                            let dot = _mm256_madd_epi16(pairs, ones);
                            running[r] = _mm256_add_epi32(running[r], dot);
                        }
                    }
                    totals[strip] = running;
                }
            }
            let mut products = [[Self::splat(0.0); 4]; ROWS];
            for r in 0..ROWS {
                for strip in 0..8 {
                    products[r][strip / 2].0[strip % 2] = _mm256_cvtepi32_ps(totals[strip][r]);
                }
            }
            products
        }
    }
}
