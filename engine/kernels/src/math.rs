//! Vectorised exponentials and activation functions.
//!
//! The polynomials are minimax fits, highest power first.

use std::f32::consts::LOG2_E;

use crate::simd::{LANES, Vector};

/// The lower clamp on an exponent: negligible in a sum, yet far from the subnormal numbers on which
/// some CPUs stall.
const MIN_EXPONENT: f32 = -64.0;
/// 2^x on [-0.5, 0.5], to a relative error of 8e-8.
const EXP2: [f32; 6] = [0.0013276488, 0.009675547, 0.055507135, 0.2402212, 0.69314694, 1.0000001];
/// The same to 2e-3, for results that will be rounded to a byte.
const COARSE_EXP2: [f32; 3] = [0.2384294, 0.7034501, 1.0004432];
/// log2 of the normal distribution's upper tail, from zero to `NORMAL_TAIL_END`.
const LOG2_NORMAL_TAIL: [f32; 6] =
    [-0.00047874392, 0.0071262857, -0.051943254, -0.45984986, -1.1508633, -1.0000246];
const NORMAL_TAIL_END: f32 = 6.0;
/// The upper clamp on a sigmoid's exponent, at which the result is effectively zero.
const MAX_EXPONENT: f32 = 64.0;

#[inline(always)]
fn polynomial<V: Vector, const N: usize>(coefficients: [f32; N], x: V) -> V {
    let mut value = V::splat(coefficients[0]);
    for i in 1..N {
        value = value.mul_add(x, V::splat(coefficients[i]));
    }
    value
}

#[inline(always)]
fn exp2_by<V: Vector, const N: usize>(coefficients: [f32; N], x: V) -> V {
    let x = x.max(V::splat(MIN_EXPONENT));
    let whole = x.round();
    polynomial(coefficients, x - whole).times_power_of_two(whole)
}

/// 2^x, for x up to 127.
#[inline(always)]
pub(crate) fn exp2<V: Vector>(x: V) -> V {
    exp2_by(EXP2, x)
}

#[inline(always)]
pub(crate) fn coarse_exp2<V: Vector>(x: V) -> V {
    exp2_by(COARSE_EXP2, x)
}

/// The exact GELU, not its tanh approximation, to within 1e-6 (Hendrycks and Gimpel, "Gaussian
/// Error Linear Units (GELUs)", 2016).
#[inline(always)]
pub(crate) fn gelu<V: Vector>(x: V) -> V {
    let distance = x.abs().min(V::splat(NORMAL_TAIL_END));
    x.max(V::splat(0.0)) - distance * exp2(polynomial(LOG2_NORMAL_TAIL, distance))
}

#[inline(always)]
pub(crate) fn silu<V: Vector>(x: V) -> V {
    times_sigmoid(x, x)
}

#[inline(always)]
pub(crate) fn sigmoid<V: Vector>(x: V) -> V {
    times_sigmoid(V::splat(1.0), x)
}

#[inline(always)]
pub(crate) fn tanh<V: Vector>(x: V) -> V {
    times_sigmoid(V::splat(2.0), x + x) - V::splat(1.0)
}

/// `factor / (1 + e^-x)`.
#[inline(always)]
fn times_sigmoid<V: Vector>(factor: V, x: V) -> V {
    let powers = exp2((x * V::splat(-LOG2_E)).min(V::splat(MAX_EXPONENT))).to_array();
    let mut values = factor.to_array();
    for i in 0..LANES {
        values[i] /= 1.0 + powers[i];
    }
    V::load(&values)
}

/// Returns the maximum of `values`, in every lane.
#[inline(always)]
pub(crate) fn maximum<V: Vector>(values: &[f32]) -> V {
    let mut maximum = V::splat(f32::NEG_INFINITY);
    for chunk in values.chunks(LANES) {
        maximum = maximum.max(V::load_or(chunk, f32::NEG_INFINITY));
    }
    maximum.reduce_max()
}

/// Replaces each score by `2^(score - maximum)` and returns the sum: a stable base-2 softmax,
/// before it is normalised.
#[inline(always)]
pub(crate) fn exp2_shifted<V: Vector>(scores: &mut [f32]) -> f32 {
    let maximum = maximum::<V>(scores);
    let mut sum = V::splat(0.0);
    for chunk in scores.chunks_mut(LANES) {
        let powers = exp2(V::load_or(chunk, f32::NEG_INFINITY) - maximum);
        powers.store_at(chunk, 0);
        sum = sum + powers;
    }
    sum.reduce_sum().first()
}
