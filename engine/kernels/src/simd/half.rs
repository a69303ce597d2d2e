//! Conversion between `f32` and IEEE `f16`, by arithmetic that any instruction set vectorises.

use super::{LANES, Vector};

/// The bits of an `f16`.
pub(crate) type Half = u16;

const MAX: f32 = 65504.0;
/// The fraction bits that `f32` has and `f16` lacks.
const EXTRA_BITS: u32 = 13;
/// 2^112: the ratio of an `f16` to the `f32` with the same exponent and fraction fields.
const REBIAS: f32 = f32::from_bits((127 + 112) << 23);
const SIGN: Half = 0x8000;

/// Rounds to the nearest finite `f16`.
#[inline(always)]
pub(crate) fn to_half<V: Vector>(values: V) -> [Half; LANES] {
    let magnitudes = (values.abs().min(V::splat(MAX)) * V::splat(1.0 / REBIAS)).to_array();
    let (values, mut halves) = (values.to_array(), [0; LANES]);
    for i in 0..LANES {
        let rounded = (magnitudes[i].abs().to_bits() + (1 << (EXTRA_BITS - 1))) >> EXTRA_BITS;
        halves[i] = rounded as Half | (values[i].to_bits() >> Half::BITS) as Half & SIGN;
    }
    halves
}

/// Converts to `f32`, exactly for finite values.
#[inline(always)]
pub(super) fn from_half<V: Vector>(halves: &[Half; LANES]) -> V {
    let mut values = [0.0; LANES];
    for i in 0..LANES {
        let (sign, magnitude) = (u32::from(halves[i] & SIGN), u32::from(halves[i] & !SIGN));
        values[i] = f32::from_bits(sign << Half::BITS | magnitude << EXTRA_BITS);
    }
    V::load(&values) * V::splat(REBIAS)
}
