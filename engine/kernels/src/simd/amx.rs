//! The int8 microkernel for Intel AMX, which multiplies 16 rows by 16 columns in one instruction.
//!
//! It reads the rows and panels of the AVX-512 kernels, and gives the same integers. Stable Rust
//! has no intrinsics for it, so this is assembly. The compiler never uses the tile registers, so
//! they keep their values from one `asm!` statement to the next, and none declares them.

use std::arch::asm;
use std::arch::x86_64::__cpuid_count;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr::null;
use std::sync::LazyLock;

use super::prefetch;
use super::tiler::{AMX_TILE_ROWS, Accumulators, MAX_TILE_ROWS};
use super::vector::{LINE, Line, blocks};

/// Lines prefetched at each step: a quarter of a block, so two tiles prefetch a whole panel.
const PREFETCHED_LINES: usize = 16;

#[repr(C, align(64))]
struct TileConfig {
    palette: u8,
    reserved: [u8; 15],
    row_bytes: [u16; 16],
    rows: [u8; 16],
}

/// Configures all eight tile registers as 16 rows of 64 bytes.
static CONFIG: TileConfig = TileConfig {
    palette: 1,
    reserved: [0; 15],
    row_bytes: [64, 64, 64, 64, 64, 64, 64, 64, 0, 0, 0, 0, 0, 0, 0, 0],
    rows: [16, 16, 16, 16, 16, 16, 16, 16, 0, 0, 0, 0, 0, 0, 0, 0],
};

/// Returns whether the CPU has AMX-INT8, and Linux lets this process use it.
pub(super) fn is_usable() -> bool {
    static IS_USABLE: LazyLock<bool> = LazyLock::new(|| is_present() && is_permitted());
    *IS_USABLE
}

#[allow(unused_unsafe, reason = "older compilers need it")]
fn is_present() -> bool {
    const TILES_AND_INT8: u32 = 0b11 << 24;
    // SAFETY: every x86-64 CPU has this instruction.
    unsafe { __cpuid_count(7, 0) }.edx & TILES_AND_INT8 == TILES_AND_INT8
}

#[cfg(target_os = "linux")]
fn is_permitted() -> bool {
    const REQUEST_PERMISSION: libc::c_long = 0x1023;
    const TILE_DATA: libc::c_long = 18;
    // SAFETY: the request takes no address. It only lets the threads' saved state grow.
    unsafe { libc::syscall(libc::SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0 }
}

#[cfg(not(target_os = "linux"))]
fn is_permitted() -> bool {
    false
}

/// This thread's AMX unit, for as long as its tile registers are configured.
pub(super) struct Unit {
    totals: [MaybeUninit<Accumulators>; MAX_TILE_ROWS],
    /// The lines still to prefetch. Raw pointers also make this `!Send`, which ties it to its
    /// thread.
    pub prefetch_range: Range<*const Line>,
}

impl Unit {
    /// Loads the tile configuration.
    ///
    /// # Safety
    ///
    /// [`is_usable`] holds, and nothing else on this thread uses the unit until this is dropped.
    #[inline(always)]
    pub unsafe fn configure() -> Self {
        // SAFETY: the caller's promise. It reads the 64 bytes of `CONFIG`.
        unsafe { asm!("ldtilecfg [{}]", in(reg) &CONFIG, options(nostack, readonly)) };
        Self {
            totals: [const { MaybeUninit::uninit() }; MAX_TILE_ROWS],
            prefetch_range: null()..null(),
        }
    }

    /// Multiplies as `Vector::microkernel` does, but leaves the weights' offset in the
    /// accumulators. Signed rows are multiplied by unsigned weights, and unsigned rows by signed
    /// weights.
    #[inline(always)]
    pub fn multiply<const ROWS: usize, const SIGNED: bool>(
        &mut self,
        rows: &[Line],
        panel: &[Line],
    ) -> &[Accumulators; ROWS] {
        assert!(ROWS == AMX_TILE_ROWS || ROWS == MAX_TILE_ROWS);
        let blocks = blocks::<ROWS>(rows, panel);
        let totals = self.totals.as_mut_ptr();
        let (depth, has_lower) = (blocks.len(), ROWS == MAX_TILE_ROWS);

        // Registers 0 to 3 hold sums, 4 and 5 the upper and lower rows, and 6 and 7 weights.
        macro_rules! load {
            ($tile:literal, $first:expr, $stride:expr) => {
                asm!(concat!("tileloadd tmm", $tile, ", [{} + {}]"),
                    in(reg) $first, in(reg) $stride * LINE, options(nostack, readonly))
            };
        }
        macro_rules! add_product {
            ($tiles:literal) => {
                if SIGNED {
                    asm!(concat!("tdpbsud ", $tiles), options(nostack, nomem))
                } else {
                    asm!(concat!("tdpbusd ", $tiles), options(nostack, nomem))
                }
            };
        }
        macro_rules! store {
            ($tile:literal, $row:expr, $vector:expr) => {
                asm!(concat!("tilestored [{} + {}], tmm", $tile),
                    in(reg) totals.cast::<Line>().add(4 * $row + $vector),
                    in(reg) size_of::<Accumulators>(), options(nostack))
            };
        }

        // SAFETY: the unit is configured. A load or store reaches 16 lines at its stride: one line
        // of 16 of the rows, which `blocks` has counted; every fourth line of a block; or one
        // vector of 16 of the totals. The stores fill the first `ROWS` totals.
        unsafe {
            for vector in [0, 2] {
                asm!("tilezero tmm0", "tilezero tmm1", options(nostack, nomem));
                asm!("tilezero tmm2", "tilezero tmm3", options(nostack, nomem));
                for (line, block) in blocks.iter().enumerate() {
                    if !self.prefetch_range.is_empty() {
                        for _ in 0..PREFETCHED_LINES {
                            prefetch::to_l2(self.prefetch_range.start.cast());
                            self.prefetch_range.start = self.prefetch_range.start.wrapping_add(1);
                        }
                    }
                    load!(4, rows.as_ptr().add(line), depth);
                    load!(6, block.as_ptr().add(vector), 4);
                    add_product!("tmm0, tmm4, tmm6");
                    load!(7, block.as_ptr().add(vector + 1), 4);
                    add_product!("tmm1, tmm4, tmm7");
                    if has_lower {
                        load!(5, rows.as_ptr().add(AMX_TILE_ROWS * depth + line), depth);
                        add_product!("tmm2, tmm5, tmm6");
                        add_product!("tmm3, tmm5, tmm7");
                    }
                }
                store!(0, 0, vector);
                store!(1, 0, vector + 1);
                if has_lower {
                    store!(2, AMX_TILE_ROWS, vector);
                    store!(3, AMX_TILE_ROWS, vector + 1);
                }
            }
            &*totals.cast()
        }
    }
}

impl Drop for Unit {
    /// Releases the tile registers, so that context switches need not save them.
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: see `configure`.
        unsafe { asm!("tilerelease", options(nostack, nomem)) };
    }
}
