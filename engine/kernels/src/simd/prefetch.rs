//! How the x86-64 products ask for weights before they need them.

use std::arch::x86_64::{_MM_HINT_T0, _MM_HINT_T1, _mm_prefetch};

use super::vector::{Line, TILE_ROWS};

const NEAR_LINES: usize = 64;
const FAR_LINES: usize = 128;

/// For data that is read once. More misses can be under way to the L2 cache than to the L1.
#[inline(always)]
pub(super) fn from_memory(address: *const i8) {
    // SAFETY: a prefetch reads nothing, and every x86-64 CPU has it.
    unsafe { _mm_prefetch::<_MM_HINT_T1>(address) }
}

/// Full tiles come many to a panel, and find it in the L2 cache. A lower one waits for memory.
#[inline(always)]
pub(super) fn ahead_of<const ROWS: usize>(line: &Line) {
    let line = std::ptr::from_ref(line);
    if ROWS < TILE_ROWS {
        return from_memory(line.wrapping_add(FAR_LINES).cast());
    }
    // SAFETY: as above.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(line.wrapping_add(NEAR_LINES).cast()) }
}
