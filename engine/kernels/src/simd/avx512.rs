//! AVX-512 with VNNI, whose dot product multiplies unsigned bytes by signed ones.

// SAFETY, for every block: the CPU has these instructions (see `Vector`), and the transmuted types
// are plain bytes of one size.
#![allow(clippy::undocumented_unsafe_blocks)]

use std::arch::x86_64::*;
use std::mem::transmute;

use super::vector::{LANES, Line, Vector, arithmetic, blocks};
use super::{Half, prefetch};

#[derive(Clone, Copy)]
pub(crate) struct Avx512(__m512);

arithmetic!(
    Avx512,
    |a, b| Self(unsafe { _mm512_add_ps(a.0, b.0) }),
    Self(unsafe { _mm512_sub_ps(a.0, b.0) }),
    Self(unsafe { _mm512_mul_ps(a.0, b.0) }),
);

// SAFETY: memory is reached through references only; a prefetch reads nothing.
unsafe impl Vector for Avx512 {
    const WEIGHT_OFFSET: u8 = 128;
    const UNSIGNED_MAX: u8 = 255;
    const TILE_VECTORS: usize = 4;
    const SUPPORTS_AMX: bool = true;

    #[inline(always)]
    fn splat(value: f32) -> Self {
        Self(unsafe { _mm512_set1_ps(value) })
    }

    #[inline(always)]
    fn load(values: &[f32; LANES]) -> Self {
        Self(unsafe { transmute::<[f32; LANES], __m512>(*values) })
    }

    #[inline(always)]
    fn load_f16(halves: &[Half; LANES]) -> Self {
        Self(unsafe { _mm512_cvtph_ps(transmute::<[Half; LANES], __m256i>(*halves)) })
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
        Self(unsafe { _mm512_fmadd_ps(self.0, factor.0, addend.0) })
    }

    #[inline(always)]
    fn max(self, other: Self) -> Self {
        Self(unsafe { _mm512_max_ps(self.0, other.0) })
    }

    #[inline(always)]
    fn min(self, other: Self) -> Self {
        Self(unsafe { _mm512_min_ps(self.0, other.0) })
    }

    #[inline(always)]
    fn abs(self) -> Self {
        Self(unsafe { _mm512_abs_ps(self.0) })
    }

    #[inline(always)]
    fn round(self) -> Self {
        Self(unsafe { _mm512_roundscale_ps::<_MM_FROUND_NO_EXC>(self.0) })
    }

    #[inline(always)]
    fn times_power_of_two(self, exponent: Self) -> Self {
        Self(unsafe { _mm512_scalef_ps(self.0, exponent.0) })
    }

    #[inline(always)]
    fn swap_lanes<const DISTANCE: usize>(self) -> Self {
        Self(unsafe {
            match DISTANCE {
                1 => _mm512_permute_ps::<0b10_11_00_01>(self.0),
                2 => _mm512_permute_ps::<0b01_00_11_10>(self.0),
                4 => _mm512_shuffle_f32x4::<0b10_11_00_01>(self.0, self.0),
                _ => _mm512_shuffle_f32x4::<0b01_00_11_10>(self.0, self.0),
            }
        })
    }

    #[inline(always)]
    fn interleave_bytes([a, b, c, d]: [Self; 4]) -> Line {
        const ODD_BYTES: u64 = 0xAAAA_AAAA_AAAA_AAAA;
        const ODD_WORDS: u32 = 0xAAAA_AAAA;
        unsafe {
            let (a, b) = (_mm512_cvtps_epi32(a.0), _mm512_cvtps_epi32(b.0));
            let (c, d) = (_mm512_cvtps_epi32(c.0), _mm512_cvtps_epi32(d.0));
            let low = _mm512_mask_blend_epi8(ODD_BYTES, a, _mm512_slli_epi32::<8>(b));
            let high = _mm512_mask_blend_epi8(ODD_BYTES, c, _mm512_slli_epi32::<8>(d));
            let all = _mm512_mask_blend_epi16(ODD_WORDS, low, _mm512_slli_epi32::<16>(high));
            transmute(all)
        }
    }

    #[inline(always)]
    fn microkernel<const ROWS: usize, const SIGNED: bool>(
        rows: &[Line],
        sums: &[i32; ROWS],
        panel: &[Line],
    ) -> [[Self; 4]; ROWS] {
        let blocks = blocks::<ROWS>(rows, panel);
        unsafe {
            let mut totals = [[_mm512_setzero_si512(); 4]; ROWS];
            if SIGNED {
                for r in 0..ROWS {
                    totals[r] = [_mm512_set1_epi32(-i32::from(Self::WEIGHT_OFFSET) * sums[r]); 4];
                }
            }
            for (depth, block) in blocks.iter().enumerate() {
                let mut lines = [&Line::ZERO; ROWS];
                for r in 0..ROWS {
                    lines[r] = &rows[r * blocks.len() + depth];
                }
                for q in 0..LANES {
                    let mut weights = [_mm512_setzero_si512(); 4];
                    for c in 0..4 {
                        let line = &block[4 * q + c];
                        prefetch::ahead_of::<ROWS>(line);
                        weights[c] = transmute::<Line, __m512i>(*line);
                    }
                    for r in 0..ROWS {
                        let quad = _mm512_set1_epi32(transmute::<[i8; 4], i32>(lines[r].0[q]));
                        for c in 0..4 {
                            totals[r][c] = if SIGNED {
                                _mm512_dpbusd_epi32(totals[r][c], weights[c], quad)
                            } else {
                                _mm512_dpbusd_epi32(totals[r][c], quad, weights[c])
                            };
                        }
                    }
                }
            }
            let mut products = [[Self::splat(0.0); 4]; ROWS];
            for r in 0..ROWS {
                for c in 0..4 {
                    products[r][c] = Self(_mm512_cvtepi32_ps(totals[r][c]));
                }
            }
            products
        }
    }
}
