//! Splits the rows of an int8 GEMM into tiles, and sends each to the AMX or the vector microkernel.

use std::ops::Range;

#[cfg(target_arch = "x86_64")]
use super::{InstructionSet, amx};
use super::{Kernels, LANES, Line, TILE_ROWS, Vector};

/// The rows of an AMX tile register. The AMX microkernel takes one or two registers of rows.
pub(crate) const AMX_TILE_ROWS: usize = 16;
pub(crate) const MAX_TILE_ROWS: usize = 2 * AMX_TILE_ROWS;

/// Chooses tile heights for one kernel call, and holds the AMX unit if the call uses it.
pub(crate) struct Tiler {
    #[cfg(target_arch = "x86_64")]
    unit: Option<amx::Unit>,
    max_height: usize,
}

impl Tiler {
    /// Calls `work` with a tiler for `rows` rows. A thread has one AMX unit, so calls must not
    /// nest.
    #[inline(always)]
    #[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
    pub fn with(kernels: Kernels, rows: usize, work: impl FnOnce(&mut Self)) {
        #[cfg(target_arch = "x86_64")]
        if kernels.instruction_set() == InstructionSet::Amx && rows >= AMX_TILE_ROWS {
            // SAFETY: `Kernels::available` found the unit, and `work` is a kernel of this crate.
            let unit = Some(unsafe { amx::Unit::configure() });
            return work(&mut Self { unit, max_height: kernels.tile_rows() });
        }
        work(&mut Self::without_amx());
    }

    #[inline(always)]
    pub fn without_amx() -> Self {
        Self {
            #[cfg(target_arch = "x86_64")]
            unit: None,
            max_height: TILE_ROWS,
        }
    }

    #[inline(always)]
    pub fn max_height(&self) -> usize {
        self.max_height
    }

    /// Makes AMX tiles prefetch the panel after `panel`. Vector microkernels prefetch by
    /// themselves.
    #[inline(always)]
    #[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
    pub fn prefetch_after(&mut self, panel: &[Line]) {
        #[cfg(target_arch = "x86_64")]
        if let Some(unit) = &mut self.unit {
            let next = panel.as_ptr_range().end;
            unit.prefetch_range = next..next.wrapping_add(panel.len());
        }
    }

    /// Returns the row ranges of the tiles that cover `0..rows`.
    #[inline(always)]
    pub fn tiles(&self, rows: usize) -> impl Iterator<Item = Range<usize>> + use<> {
        let (max_height, mut first) = (self.max_height, 0);
        std::iter::from_fn(move || {
            let height = match (rows - first).min(max_height) {
                0 => return None,
                room @ ..AMX_TILE_ROWS => room.min(TILE_ROWS),
                room => room - room % AMX_TILE_ROWS,
            };
            first += height;
            Some(first - height..first)
        })
    }

    /// Multiplies as [`Vector::microkernel`] does, for a height that [`Self::tiles`] gave.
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
            return Products::Amx {
                totals: unit.multiply::<ROWS, SIGNED>(rows, panel),
                sums,
                offset,
            };
        }
        Products::Registers(V::microkernel::<ROWS, SIGNED>(rows, sums, panel))
    }
}

/// One row's int32 accumulators for a panel.
#[repr(C, align(64))]
pub(crate) struct Accumulators([[i32; LANES]; 4]);

/// A microkernel's result. AMX leaves it in memory, and it is converted to `f32` as it is read.
pub(crate) enum Products<'a, V, const ROWS: usize> {
    Registers([[V; 4]; ROWS]),
    #[cfg_attr(not(target_arch = "x86_64"), expect(dead_code))]
    Amx {
        totals: &'a [Accumulators; ROWS],
        sums: &'a [i32; ROWS],
        offset: i32,
    },
}

impl<V: Vector, const ROWS: usize> Products<'_, V, ROWS> {
    #[inline(always)]
    pub fn get(&self, row: usize, vector: usize) -> V {
        match self {
            Self::Registers(products) => products[row][vector],
            Self::Amx { totals, sums, offset } => {
                let (correction, mut values) = (offset * sums[row], [0.0; LANES]);
                for i in 0..LANES {
                    values[i] = (totals[row].0[vector][i] - correction) as f32;
                }
                V::load(&values)
            }
        }
    }
}

/// As `for_tile_height!`, for the heights that a [`Tiler`] gives.
macro_rules! for_int8_tile_height {
    ($rows:expr, $function:ident::<$V:ident>($($arg:expr),* $(,)?)) => {{
        use $crate::simd::{AMX_TILE_ROWS, MAX_TILE_ROWS, for_tile_height};
        match $rows {
            MAX_TILE_ROWS if $V::SUPPORTS_AMX => $function::<$V, MAX_TILE_ROWS>($($arg),*),
            AMX_TILE_ROWS if $V::SUPPORTS_AMX => $function::<$V, AMX_TILE_ROWS>($($arg),*),
            rows => for_tile_height!(rows, $function::<$V>($($arg),*)),
        }
    }};
}
pub(crate) use for_int8_tile_height;
