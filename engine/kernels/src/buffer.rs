//! Memory for what every decoding step reads from end to end: weights, keys and values.
//!
//! On pages of 4 kB such reading waits on address translation, above all in a virtual machine. So
//! these buffers are cut from slabs for which Linux is asked to use huge pages. A slab goes back to
//! the system when its last buffer is dropped, unless it is kept for the next sequences: a fresh page
//! costs a virtual machine far more than filling it does. For that reason too, weights that are not
//! read at every step may lie in the pages that the system already has of a file.

use std::alloc::{Layout, handle_alloc_error};
use std::cell::RefCell;
use std::fs::File;
use std::io;
use std::ops::{Deref, DerefMut};
use std::os::fd::AsRawFd;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use crate::simd::Line;

const HUGE_PAGE: usize = 2 << 20;
const CACHE_LINE: usize = 64;
const SEQUENCE_SLAB: usize = 4 * HUGE_PAGE;
const MODEL_SLAB: usize = 32 * HUGE_PAGE;
/// About what a batch of Whisper's clips takes.
const MAX_SPARE_SLABS: usize = 32;

/// How long a buffer lives. Only buffers of one kind share a slab, so that they leave it together.
#[derive(Clone, Copy, Debug)]
pub enum Tenure {
    /// Too brief to pay for a fresh page: it comes from the heap.
    Call,
    Sequence,
    Model,
}

/// Pages which nothing reads or writes except through the buffers of a slab.
struct Mapping {
    start: NonNull<u8>,
    bytes: usize,
}

// SAFETY: a mapping only unmaps its memory, which any thread may do.
unsafe impl Send for Mapping {}
// SAFETY: a shared mapping does nothing.
unsafe impl Sync for Mapping {}

impl Mapping {
    fn new(bytes: usize) -> Self {
        let (access, flags) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANON);
        // SAFETY: a new mapping, at an address that the system chooses, disturbs no other memory.
        let start = unsafe { libc::mmap(std::ptr::null_mut(), bytes, access, flags, -1, 0) };
        let Some(mapped) = NonNull::new(start.cast()).filter(|_| start != libc::MAP_FAILED) else {
            handle_alloc_error(Layout::array::<u8>(bytes).expect("a size that fits in memory"))
        };
        // SAFETY: the range is that mapping. The advice changes no contents, and may be refused.
        #[cfg(target_os = "linux")]
        let _ = unsafe { libc::madvise(start, bytes, libc::MADV_HUGEPAGE) };
        Self { start: mapped, bytes }
    }

    /// A write would go to a copy of its page.
    fn of_file(file: &File, bytes: usize) -> io::Result<Self> {
        let (access, fd) = (libc::PROT_READ | libc::PROT_WRITE, file.as_raw_fd());
        // SAFETY: as in `new`.
        let start =
            unsafe { libc::mmap(std::ptr::null_mut(), bytes, access, libc::MAP_PRIVATE, fd, 0) };
        let mapped = NonNull::new(start.cast()).filter(|_| start != libc::MAP_FAILED);
        Ok(Self { start: mapped.ok_or_else(io::Error::last_os_error)?, bytes })
    }

    #[inline(always)]
    fn values<T>(&self) -> NonNull<[T]> {
        NonNull::slice_from_raw_parts(self.start.cast(), self.bytes / size_of::<T>())
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping, and each buffer in it held it or its slab.
        unsafe { libc::munmap(self.start.as_ptr().cast(), self.bytes) };
    }
}

/// One use of a mapping, which has it until the slab is dropped.
struct Slab(Option<Mapping>);

impl Slab {
    /// The mapping has one page more, so that the first buffer can start a huge page.
    fn new(bytes: usize) -> Self {
        let spare = (bytes == SEQUENCE_SLAB).then(|| spare_mappings()?.pop()).flatten();
        Self(Some(spare.unwrap_or_else(|| Mapping::new(bytes + HUGE_PAGE))))
    }
}

impl Deref for Slab {
    type Target = Mapping;

    #[inline(always)]
    fn deref(&self) -> &Mapping {
        self.0.as_ref().expect("a slab has its mapping until it is dropped")
    }
}

impl Drop for Slab {
    fn drop(&mut self) {
        if self.bytes == SEQUENCE_SLAB + HUGE_PAGE
            && let Some(mut spares) = spare_mappings().filter(|kept| kept.len() < MAX_SPARE_SLABS)
        {
            spares.extend(self.0.take());
        }
    }
}

/// A thread that did not wait would map one slab more, and keep it. Only a forked child must not
/// wait, since the lock's holder may be gone.
fn spare_mappings() -> Option<MutexGuard<'static, Vec<Mapping>>> {
    static SPARE: Mutex<Vec<Mapping>> = Mutex::new(Vec::new());
    static FIRST_PROCESS: AtomicU32 = AtomicU32::new(0);
    let process = std::process::id();
    match FIRST_PROCESS.compare_exchange(0, process, Ordering::AcqRel, Ordering::Acquire) {
        Err(first) if first != process => SPARE.try_lock().ok(),
        _ => SPARE.lock().ok(),
    }
}

/// Hands out each byte of a slab once.
struct Cutter {
    slab_bytes: usize,
    slab: Weak<Slab>,
    used: usize,
}

thread_local! {
    static FOR_SEQUENCES: RefCell<Cutter> = const { Cutter::new(SEQUENCE_SLAB) };
    static FOR_MODELS: RefCell<Cutter> = const { Cutter::new(MODEL_SLAB) };
}

impl Cutter {
    const fn new(slab_bytes: usize) -> RefCell<Self> {
        RefCell::new(Self { slab_bytes, slab: Weak::new(), used: 0 })
    }

    /// Gives a slab, and the offset in it of `bytes` unused bytes that start a cache line.
    fn cut(&mut self, bytes: usize) -> (Arc<Slab>, usize) {
        let bytes = bytes.next_multiple_of(CACHE_LINE);
        let roomy = self.slab.upgrade().filter(|slab| bytes <= slab.bytes - self.used);
        let slab = roomy.unwrap_or_else(|| {
            let slab = Arc::new(Slab::new(bytes.max(self.slab_bytes)));
            self.used = slab.start.addr().get().wrapping_neg() % HUGE_PAGE;
            self.slab = Arc::downgrade(&slab);
            slab
        });
        self.used += bytes;
        (slab, self.used - bytes)
    }
}

enum Place<T> {
    Heap(Box<[T]>),
    /// `length` initialised values, in a part of `slab` that no other buffer has.
    Slab {
        slab: Arc<Slab>,
        offset: usize,
        length: usize,
    },
    /// Whole values, of a type for which any bytes will do. Pages are aligned for it.
    File(Mapping),
}

/// A boxed slice, but for where it lies.
pub(crate) struct Buffer<T> {
    tenure: Tenure,
    place: Place<T>,
}

impl<T: Copy> Buffer<T> {
    pub fn new(tenure: Tenure, values: &[T]) -> Self {
        Self::from_fn(tenure, values.len(), |index| values[index])
    }

    pub fn filled(tenure: Tenure, value: T, length: usize) -> Self {
        Self::from_fn(tenure, length, |_| value)
    }

    fn from_fn(tenure: Tenure, length: usize, value: impl Fn(usize) -> T) -> Self {
        const { assert!(align_of::<T>() <= CACHE_LINE) };
        let cutter = match tenure {
            Tenure::Call => {
                return Self { tenure, place: Place::Heap((0..length).map(value).collect()) };
            }
            Tenure::Sequence => &FOR_SEQUENCES,
            Tenure::Model => &FOR_MODELS,
        };
        let bytes = Layout::array::<T>(length).expect("a size that fits in memory").size();
        let (slab, offset) = cutter.with_borrow_mut(|cutter| cutter.cut(bytes));
        for index in 0..length {
            // SAFETY: `cut` gave aligned room for `length` values, which nothing else refers to.
            unsafe { slab.start.add(offset).cast::<T>().add(index).write(value(index)) };
        }
        Self { tenure, place: Place::Slab { slab, offset, length } }
    }
}

impl Buffer<Line> {
    /// The first `length` lines of a file, which has them and which nobody will change in place.
    pub fn mapped(file: &File, length: usize) -> io::Result<Self> {
        let place = Place::File(Mapping::of_file(file, length * size_of::<Line>())?);
        Ok(Self { tenure: Tenure::Model, place })
    }
}

impl<T: Copy> Clone for Buffer<T> {
    fn clone(&self) -> Self {
        Self::new(self.tenure, self)
    }
}

impl<T> Deref for Buffer<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        match &self.place {
            Place::Heap(values) => values,
            // SAFETY: see `Place::Slab`. The slab lives as long as `self`.
            Place::Slab { slab, offset, length } => unsafe {
                NonNull::slice_from_raw_parts(slab.start.add(*offset).cast(), *length).as_ref()
            },
            // SAFETY: see `Place::File`. The mapping lives as long as `self`.
            Place::File(file) => unsafe { file.values().as_ref() },
        }
    }
}

impl<T> DerefMut for Buffer<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        match &mut self.place {
            Place::Heap(values) => values,
            // SAFETY: as in `deref`, and `self` is borrowed exclusively.
            Place::Slab { slab, offset, length } => unsafe {
                NonNull::slice_from_raw_parts(slab.start.add(*offset).cast(), *length).as_mut()
            },
            // SAFETY: the same.
            Place::File(file) => unsafe { file.values().as_mut() },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buffers_do_not_overlap_and_the_last_gives_up_its_slab() {
        let lengths = [0, 1, 1000, HUGE_PAGE, 3 * HUGE_PAGE + 1, 7];
        let buffer = |length| Buffer::new(Tenure::Sequence, &vec![0_u8; length]);
        let mut buffers = lengths.map(buffer);
        buffers.iter_mut().zip(1..).for_each(|(buffer, mark)| buffer.fill(mark));
        for ((buffer, length), mark) in buffers.iter().zip(lengths).zip(1..) {
            assert!(*buffer.clone() == vec![mark; length]);
        }
        drop(buffers);
        assert_eq!(FOR_SEQUENCES.with_borrow(|cutter| cutter.slab.strong_count()), 0);
    }

    #[test]
    fn threads_that_come_together_all_reach_the_spare_slabs() {
        let ask = || assert!((0..200_000).all(|_| spare_mappings().is_some()));
        std::thread::scope(|scope| {
            scope.spawn(ask);
            ask();
        });
    }
}
