//! NEON with the dot-product extension: a vector is four registers.

// SAFETY, for every block: the CPU has these instructions (see `Vector`), and the transmuted types
// are plain bytes of one size.
#![allow(clippy::undocumented_unsafe_blocks)]

use std::arch::aarch64::*;
use std::arch::asm;
use std::mem::transmute;

use super::vector::{LANES, Line, Vector, arithmetic, blocks};

#[derive(Clone, Copy)]
pub(crate) struct Neon([float32x4_t; 4]);

/// Applies a function to each register of its arguments in turn.
macro_rules! quarters {
    ($function:expr, $($vector:expr),+) => {
        Neon(unsafe {
            [
                $function($($vector.0[0]),+),
                $function($($vector.0[1]),+),
                $function($($vector.0[2]),+),
                $function($($vector.0[3]),+),
            ]
        })
    };
}

arithmetic!(
    Neon,
    |a, b| quarters!(vaddq_f32, a, b),
    quarters!(vsubq_f32, a, b),
    quarters!(vmulq_f32, a, b),
);

/// `vdotq_s32`, which stable Rust lacks.
#[inline]
#[target_feature(enable = "dotprod")]
fn dot(mut total: int32x4_t, a: int8x16_t, b: int8x16_t) -> int32x4_t {
    unsafe {
        asm!(
            "sdot {total:v}.4s, {a:v}.16b, {b:v}.16b",
            total = inout(vreg) total,
            a = in(vreg) a,
            b = in(vreg) b,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    total
}

// SAFETY: memory is reached through references only.
unsafe impl Vector for Neon {
    #[inline(always)]
    fn splat(value: f32) -> Self {
        Self([unsafe { vdupq_n_f32(value) }; 4])
    }

    #[inline(always)]
    fn load(values: &[f32; LANES]) -> Self {
        Self(unsafe { transmute::<[f32; LANES], [float32x4_t; 4]>(*values) })
    }

    #[inline(always)]
    fn to_array(self) -> [f32; LANES] {
        unsafe { transmute(self.0) }
    }

    #[inline(always)]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        quarters!(vfmaq_f32, addend, self, factor)
    }

    #[inline(always)]
    fn max(self, other: Self) -> Self {
        quarters!(vmaxq_f32, self, other)
    }

    #[inline(always)]
    fn min(self, other: Self) -> Self {
        quarters!(vminq_f32, self, other)
    }

    #[inline(always)]
    fn round(self) -> Self {
        quarters!(vrndnq_f32, self)
    }

    #[inline(always)]
    fn times_power_of_two(mut self, exponent: Self) -> Self {
        for i in 0..4 {
            self.0[i] = unsafe {
                let shifted = vshlq_n_s32::<23>(vcvtnq_s32_f32(exponent.0[i]));
                vreinterpretq_f32_s32(vaddq_s32(vreinterpretq_s32_f32(self.0[i]), shifted))
            };
        }
        self
    }

    #[inline(always)]
    fn swap_lanes<const DISTANCE: usize>(self) -> Self {
        let [a, b, c, d] = self.0;
        match DISTANCE {
            1 => quarters!(vrev64q_f32, self),
            2 => quarters!(vextq_f32::<2>, self, self),
            4 => Self([b, a, d, c]),
            _ => Self([c, d, a, b]),
        }
    }

    #[inline(always)]
    fn interleave_bytes([a, b, c, d]: [Self; 4]) -> Line {
        unsafe {
            let mut quads = [vdupq_n_s32(0); 4];
            for i in 0..4 {
                let low = vsliq_n_s32::<8>(vcvtnq_s32_f32(a.0[i]), vcvtnq_s32_f32(b.0[i]));
                let high = vsliq_n_s32::<8>(vcvtnq_s32_f32(c.0[i]), vcvtnq_s32_f32(d.0[i]));
                quads[i] = vsliq_n_s32::<16>(low, high);
            }
            transmute(quads)
        }
    }

    #[inline(always)]
    fn microkernel<const ROWS: usize, const SIGNED: bool>(
        rows: &[Line],
        _sums: &[i32; ROWS],
        panel: &[Line],
    ) -> [[Self; 4]; ROWS] {
        let blocks = blocks::<ROWS>(rows, panel);
        unsafe {
            let mut totals = [[[vdupq_n_s32(0); 4]; ROWS]; 4];
            for (depth, block) in blocks.iter().enumerate() {
                let mut lines = [&Line::ZERO; ROWS];
                for r in 0..ROWS {
                    lines[r] = &rows[r * blocks.len() + depth];
                }
                // The registers hold 16 columns of a tile, so a block is read in strips.
                for strip in 0..4 {
                    let mut running = totals[strip];
                    for q in 0..LANES {
                        let weights = transmute::<Line, [int8x16_t; 4]>(block[4 * q + strip]);
                        for r in 0..ROWS {
                            let quad = vdupq_n_s32(transmute::<[i8; 4], i32>(lines[r].0[q]));
                            let quad = vreinterpretq_s8_s32(quad);
                            for i in 0..4 {
                                running[r][i] = dot(running[r][i], weights[i], quad);
                            }
                        }
                    }
                    totals[strip] = running;
                }
            }
            let mut products = [[Self::splat(0.0); 4]; ROWS];
            for r in 0..ROWS {
                for strip in 0..4 {
                    for i in 0..4 {
                        products[r][strip].0[i] = vcvtq_f32_s32(totals[strip][r][i]);
                    }
                }
            }
            products
        }
    }
}
