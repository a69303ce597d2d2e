//! Divides the rows of an int8 product into tiles, which are tall where there is a matrix unit.

use std::ops::Range;

#[cfg(target_arch = "x86_64")]
use super::{InstructionSet, amx};
use super::{Kernels, LANES, Line, TILE_ROWS, Vector};

/// The heights that a matrix unit takes.
pub(crate) const TALL_ROWS: usize = 16;
pub(crate) const TALLEST_ROWS: usize = 2 * TALL_ROWS;

pub(crate) struct Tiler {
    #[cfg(target_arch = "x86_64")]
    unit: Option<amx::Unit>,
    tallest: usize,
}

impl Tiler {
    /// Lends `work` a tiler for so many rows. A thread has one unit, so calls must not be nested.
    #[inline(always)]
    #[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
    pub fn with(kernels: Kernels, rows: usize, work: impl FnOnce(&mut Self)) {
        #[cfg(target_arch = "x86_64")]
        if kernels.instruction_set() == InstructionSet::Amx && rows >= TALL_ROWS {
            // SAFETY: `Kernels::available` found the unit, and `work` is a kernel of this crate.
            let unit = Some(unsafe { amx::Unit::claim() });
            return work(&mut Self { unit, tallest: kernels.tile_rows() });
        }
        work(&mut Self::low());
    }

    #[inline(always)]
    pub fn low() -> Self {
        Self {
            #[cfg(target_arch = "x86_64")]
            unit: None,
            tallest: TILE_ROWS,
        }
    }

    #[inline(always)]
    pub fn tallest(&self) -> usize {
        self.tallest
    }

    /// Has the tall tiles of a panel's weights ask for as many after them. Low ones look ahead alone.
    #[inline(always)]
    #[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
    pub fn prefetch_after(&mut self, panel: &[Line]) {
        #[cfg(target_arch = "x86_64")]
        if let Some(unit) = &mut self.unit {
            let next = panel.as_ptr_range().end;
            unit.wanted = next..next.wrapping_add(panel.len());
        }
    }

    /// The tiles that cover so many rows.
    #[inline(always)]
    pub fn divide(&self, rows: usize) -> impl Iterator<Item = Range<usize>> + use<> {
        let (tallest, mut first) = (self.tallest, 0);
        std::iter::from_fn(move || {
            let height = match (rows - first).min(tallest) {
                0 => return None,
                room @ ..TALL_ROWS => room.min(TILE_ROWS),
                room => room - room % TALL_ROWS,
            };
            first += height;
            Some(first - height..first)
        })
    }

    /// As [`Vector::tile`], for a height that [`Self::divide`] gave.
    #[inline(always)]
    pub fn multiply<'a, V: Vector, const ROWS: usize, const SIGNED: bool>(
        &'a mut self,
        rows: &[Line],
        sums: &'a [i32; ROWS],
        panel: &[Line],
    ) -> Products<'a, V, ROWS> {
        #[cfg(target_arch = "x86_64")]
        if const { ROWS > TILE_ROWS } {
            let unit = self.unit.as_mut().expect("a matrix unit for a tall tile");
            let offset = if SIGNED { V::WEIGHT_OFFSET.into() } else { 0 };
            return Products::Tall {
                totals: unit.multiply::<ROWS, SIGNED>(rows, panel),
                sums,
                offset,
            };
        }
        Products::Low(V::tile::<ROWS, SIGNED>(rows, sums, panel))
    }
}

/// One row's products with a panel, as integers.
#[repr(C, align(64))]
pub(crate) struct Totals([[i32; LANES]; 4]);

/// A low tile is in registers. A tall one is in memory, and is converted as it is read.
pub(crate) enum Products<'a, V, const ROWS: usize> {
    Low([[V; 4]; ROWS]),
    #[cfg_attr(not(target_arch = "x86_64"), expect(dead_code))]
    Tall {
        totals: &'a [Totals; ROWS],
        sums: &'a [i32; ROWS],
        offset: i32,
    },
}

impl<V: Vector, const ROWS: usize> Products<'_, V, ROWS> {
    #[inline(always)]
    pub fn get(&self, row: usize, vector: usize) -> V {
        match self {
            Self::Low(products) => products[row][vector],
            Self::Tall { totals, sums, offset } => {
                let (surplus, mut values) = (offset * sums[row], [0.0; LANES]);
                for i in 0..LANES {
                    values[i] = (totals[row].0[vector][i] - surplus) as f32;
                }
                V::load(&values)
            }
        }
    }
}

/// As `for_tile_height!`, for the heights that a [`Tiler`] gives.
macro_rules! for_any_height {
    ($rows:expr, $function:ident::<$V:ident>($($arg:expr),* $(,)?)) => {{
        use $crate::simd::{TALL_ROWS, TALLEST_ROWS, for_tile_height};
        match $rows {
            TALLEST_ROWS if $V::MAY_BE_TALL => $function::<$V, TALLEST_ROWS>($($arg),*),
            TALL_ROWS if $V::MAY_BE_TALL => $function::<$V, TALL_ROWS>($($arg),*),
            rows => for_tile_height!(rows, $function::<$V>($($arg),*)),
        }
    }};
}
pub(crate) use for_any_height;
