//! Intel's matrix unit, which multiplies 16 rows by 16 columns of a block in one instruction.
//!
//! It reads the rows and panels of the AVX-512 kernels, and gives the same integers. Stable Rust has
//! no intrinsics for it, so this is assembly. The compiler never uses the tile registers, so they
//! keep their values from one statement to the next, and none declares them.

use std::arch::asm;
use std::arch::x86_64::__cpuid_count;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr::null;
use std::sync::LazyLock;

use super::prefetch;
use super::tiler::{TALL_ROWS, TALLEST_ROWS, Totals};
use super::vector::{LINE, Line, blocks};

/// A quarter of a block at each step, so two tiles' work fetches a whole panel.
const PREFETCHED_LINES: usize = 16;

#[repr(C, align(64))]
struct Config {
    palette: u8,
    reserved: [u8; 15],
    row_bytes: [u16; 16],
    rows: [u8; 16],
}

/// All eight registers hold 16 lines.
static CONFIG: Config = Config {
    palette: 1,
    reserved: [0; 15],
    row_bytes: [64, 64, 64, 64, 64, 64, 64, 64, 0, 0, 0, 0, 0, 0, 0, 0],
    rows: [16, 16, 16, 16, 16, 16, 16, 16, 0, 0, 0, 0, 0, 0, 0, 0],
};

/// Whether the CPU has the unit, and Linux lets this process use it.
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

/// This thread's unit, while it is configured.
pub(super) struct Unit {
    totals: [MaybeUninit<Totals>; TALLEST_ROWS],
    /// What is still to be prefetched. Being pointers, they also tie this to its thread.
    pub wanted: Range<*const Line>,
}

impl Unit {
    /// # Safety
    ///
    /// [`is_usable`] holds, and nothing else on this thread uses the unit until this is dropped.
    #[inline(always)]
    pub unsafe fn claim() -> Self {
        // SAFETY: the caller's promise. It reads the 64 bytes of `CONFIG`.
        unsafe { asm!("ldtilecfg [{}]", in(reg) &CONFIG, options(nostack, readonly)) };
        Self { totals: [const { MaybeUninit::uninit() }; TALLEST_ROWS], wanted: null()..null() }
    }

    /// As `Vector::tile`, but that the weights' offset is still in the totals. Signed rows meet
    /// unsigned weights, and the other way round.
    #[inline(always)]
    pub fn multiply<const ROWS: usize, const SIGNED: bool>(
        &mut self,
        rows: &[Line],
        panel: &[Line],
    ) -> &[Totals; ROWS] {
        assert!(ROWS == TALL_ROWS || ROWS == TALLEST_ROWS);
        let blocks = blocks::<ROWS>(rows, panel);
        let totals = self.totals.as_mut_ptr();
        let (depth, has_lower) = (blocks.len(), ROWS == TALLEST_ROWS);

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
                    in(reg) size_of::<Totals>(), options(nostack))
            };
        }

        // SAFETY: the unit is configured. A load or store reaches 16 lines at its stride: one line
        // of 16 of the rows, which `blocks` has counted; every fourth line of a block; or one vector
        // of 16 of the totals. The stores fill the first `ROWS` totals.
        unsafe {
            for vector in [0, 2] {
                asm!("tilezero tmm0", "tilezero tmm1", options(nostack, nomem));
                asm!("tilezero tmm2", "tilezero tmm3", options(nostack, nomem));
                for (line, block) in blocks.iter().enumerate() {
                    if !self.wanted.is_empty() {
                        for _ in 0..PREFETCHED_LINES {
                            prefetch::from_memory(self.wanted.start.cast());
                            self.wanted.start = self.wanted.start.wrapping_add(1);
                        }
                    }
                    load!(4, rows.as_ptr().add(line), depth);
                    load!(6, block.as_ptr().add(vector), 4);
                    add_product!("tmm0, tmm4, tmm6");
                    load!(7, block.as_ptr().add(vector + 1), 4);
                    add_product!("tmm1, tmm4, tmm7");
                    if has_lower {
                        load!(5, rows.as_ptr().add(TALL_ROWS * depth + line), depth);
                        add_product!("tmm2, tmm5, tmm6");
                        add_product!("tmm3, tmm5, tmm7");
                    }
                }
                store!(0, 0, vector);
                store!(1, 0, vector + 1);
                if has_lower {
                    store!(2, TALL_ROWS, vector);
                    store!(3, TALL_ROWS, vector + 1);
                }
            }
            &*totals.cast()
        }
    }
}

impl Drop for Unit {
    /// Spares the system from saving the registers at each switch of threads.
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: see `claim`.
        unsafe { asm!("tilerelease", options(nostack, nomem)) };
    }
}
