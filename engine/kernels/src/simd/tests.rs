//! The integer products are exact, so they are compared for equality.

use fastrand::Rng;

use super::{LANES, Line, Vector, for_tile_height, vectorized};
use crate::{Kernels, PANEL_COLUMNS, TILE_ROWS};

/// Draws a value from `low..=high`.
type Draw = fn(&mut Rng, i32, i32) -> i32;

fn check_tile<V: Vector, const ROWS: usize, const SIGNED: bool>(depth: usize, draw: Draw) {
    let rng = &mut Rng::with_seed(depth as u64);
    let (low, high) = if SIGNED { (-127, 127) } else { (0, V::UNSIGNED_MAX.into()) };
    let offset = if SIGNED { V::WEIGHT_OFFSET.into() } else { 0 };
    let mut rows = vec![Line::ZERO; ROWS * depth];
    let mut panel = vec![Line::ZERO; depth * PANEL_COLUMNS];
    let (mut sums, mut expected) = ([0; ROWS], [[0; PANEL_COLUMNS]; ROWS]);
    for (d, q, byte) in (0..depth * LANES * 4).map(|i| (i / 64, i / 4 % LANES, i % 4)) {
        let left = [(); ROWS].map(|()| draw(rng, low, high));
        let right = [(); PANEL_COLUMNS].map(|()| draw(rng, -127, 127));
        for c in 0..PANEL_COLUMNS {
            panel[d * PANEL_COLUMNS + 4 * q + c / LANES].0[c % LANES][byte] =
                (right[c] + offset) as i8;
        }
        for r in 0..ROWS {
            rows[r * depth + d].0[q][byte] = left[r] as i8;
            sums[r] += V::splat(left[r] as f32).summand().first() as i32;
            (0..PANEL_COLUMNS).for_each(|c| expected[r][c] += left[r] * right[c]);
        }
    }
    for (actual, expected) in V::tile::<ROWS, SIGNED>(&rows, &sums, &panel).iter().zip(expected) {
        assert_eq!(actual.map(V::to_array).as_flattened(), expected.map(|total| total as f32));
    }
}

fn check_both_signs<V: Vector, const ROWS: usize>(depth: usize, draw: Draw) {
    check_tile::<V, ROWS, true>(depth, draw);
    check_tile::<V, ROWS, false>(depth, draw);
}

vectorized! {
    fn check_every_height<V>(draw: Draw) {
        for height in 1..=TILE_ROWS {
            for depth in [1, 2, 5] {
                for_tile_height!(height, check_both_signs::<V>(depth, draw));
            }
        }
    }
}

#[test]
fn tiles_are_exact() {
    for kernels in Kernels::available() {
        check_every_height(kernels, |rng, low, high| rng.i32(low..=high));
    }
}

#[test]
fn tiles_do_not_saturate_at_the_extremes() {
    for kernels in Kernels::available() {
        check_every_height(kernels, |rng, low, high| if rng.bool() { low } else { high });
    }
}
