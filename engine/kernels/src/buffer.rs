//! Slab allocation for what every decoding step streams through: weights and KV caches.
//!
//! On 4 kB pages those reads stall on TLB misses, above all in a virtual machine. So buffers are
//! bump-allocated from slabs that ask Linux for transparent huge pages. A slab is unmapped when its
//! last buffer is dropped, unless it is kept for later sequences: in a virtual machine, faulting in
//! a fresh page costs far more than filling it. For the same reason, weights that are not read at
//! every step may be mapped from a file in the page cache.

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
/// About what the encoder outputs of one Whisper batch take.
const MAX_SPARE_SLABS: usize = 32;

/// How long a buffer lives. A slab holds buffers of one lifetime, so that they are freed together.
#[derive(Clone, Copy, Debug)]
pub enum BufferLifetime {
    /// Too short-lived to pay for a page fault, so it comes from the heap.
    Call,
    Sequence,
    Model,
}

/// An `mmap` region, which nothing reads or writes except through the buffers in it.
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

    /// Maps a file copy-on-write.
    fn from_file(file: &File, bytes: usize) -> io::Result<Self> {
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

/// Owns a mapping until it is dropped, then unmaps it or adds it to the spares.
struct Slab(Option<Mapping>);

impl Slab {
    /// Reuses a spare mapping or makes one, a huge page larger so that the first buffer can be
    /// aligned to a huge page.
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

/// Locks the list of spare mappings. Threads block on the lock, or each would map and keep one more
/// slab. Only a forked child must not block, since the lock's holder may be gone.
fn spare_mappings() -> Option<MutexGuard<'static, Vec<Mapping>>> {
    static SPARE: Mutex<Vec<Mapping>> = Mutex::new(Vec::new());
    static FIRST_PROCESS: AtomicU32 = AtomicU32::new(0);
    let process = std::process::id();
    match FIRST_PROCESS.compare_exchange(0, process, Ordering::AcqRel, Ordering::Acquire) {
        Err(first) if first != process => SPARE.try_lock().ok(),
        _ => SPARE.lock().ok(),
    }
}

/// Allocates from one slab at a time, and never hands out a byte twice.
struct BumpAllocator {
    slab_bytes: usize,
    slab: Weak<Slab>,
    used: usize,
}

thread_local! {
    static SEQUENCE_ALLOCATOR: RefCell<BumpAllocator> = const { BumpAllocator::new(SEQUENCE_SLAB) };
    static MODEL_ALLOCATOR: RefCell<BumpAllocator> = const { BumpAllocator::new(MODEL_SLAB) };
}

impl BumpAllocator {
    const fn new(slab_bytes: usize) -> RefCell<Self> {
        RefCell::new(Self { slab_bytes, slab: Weak::new(), used: 0 })
    }

    /// Returns a slab, and the offset in it of `bytes` unused bytes that start a cache line.
    fn allocate(&mut self, bytes: usize) -> (Arc<Slab>, usize) {
        let bytes = bytes.next_multiple_of(CACHE_LINE);
        let current = self.slab.upgrade().filter(|slab| bytes <= slab.bytes - self.used);
        let slab = current.unwrap_or_else(|| {
            let slab = Arc::new(Slab::new(bytes.max(self.slab_bytes)));
            self.used = slab.start.addr().get().wrapping_neg() % HUGE_PAGE;
            self.slab = Arc::downgrade(&slab);
            slab
        });
        self.used += bytes;
        (slab, self.used - bytes)
    }
}

enum Storage<T> {
    Heap(Box<[T]>),
    /// `length` initialised values, in a part of `slab` that no other buffer has.
    Slab {
        slab: Arc<Slab>,
        offset: usize,
        length: usize,
    },
    /// Whole values, of a type for which every bit pattern is valid. Pages are aligned for it.
    File(Mapping),
}

/// An owned slice on the heap, in a slab or in a mapped file.
pub(crate) struct Buffer<T> {
    lifetime: BufferLifetime,
    storage: Storage<T>,
}

impl<T: Copy> Buffer<T> {
    pub fn new(lifetime: BufferLifetime, values: &[T]) -> Self {
        Self::from_fn(lifetime, values.len(), |index| values[index])
    }

    pub fn filled(lifetime: BufferLifetime, value: T, length: usize) -> Self {
        Self::from_fn(lifetime, length, |_| value)
    }

    fn from_fn(lifetime: BufferLifetime, length: usize, value: impl Fn(usize) -> T) -> Self {
        const { assert!(align_of::<T>() <= CACHE_LINE) };
        let allocator = match lifetime {
            BufferLifetime::Call => {
                return Self { lifetime, storage: Storage::Heap((0..length).map(value).collect()) };
            }
            BufferLifetime::Sequence => &SEQUENCE_ALLOCATOR,
            BufferLifetime::Model => &MODEL_ALLOCATOR,
        };
        let bytes = Layout::array::<T>(length).expect("a size that fits in memory").size();
        let (slab, offset) = allocator.with_borrow_mut(|allocator| allocator.allocate(bytes));
        for index in 0..length {
            // SAFETY: `allocate` gave aligned room for `length` values, which nothing aliases.
            unsafe { slab.start.add(offset).cast::<T>().add(index).write(value(index)) };
        }
        Self { lifetime, storage: Storage::Slab { slab, offset, length } }
    }
}

impl Buffer<Line> {
    /// Maps the first `length` lines of a file, which must hold them and never be changed in place.
    pub fn mapped(file: &File, length: usize) -> io::Result<Self> {
        let storage = Storage::File(Mapping::from_file(file, length * size_of::<Line>())?);
        Ok(Self { lifetime: BufferLifetime::Model, storage })
    }
}

impl<T: Copy> Clone for Buffer<T> {
    fn clone(&self) -> Self {
        Self::new(self.lifetime, self)
    }
}

impl<T> Deref for Buffer<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        match &self.storage {
            Storage::Heap(values) => values,
            // SAFETY: see `Storage::Slab`. The slab lives as long as `self`.
            Storage::Slab { slab, offset, length } => unsafe {
                NonNull::slice_from_raw_parts(slab.start.add(*offset).cast(), *length).as_ref()
            },
            // SAFETY: see `Storage::File`. The mapping lives as long as `self`.
            Storage::File(file) => unsafe { file.values().as_ref() },
        }
    }
}

impl<T> DerefMut for Buffer<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        match &mut self.storage {
            Storage::Heap(values) => values,
            // SAFETY: as in `deref`, and `self` is borrowed exclusively.
            Storage::Slab { slab, offset, length } => unsafe {
                NonNull::slice_from_raw_parts(slab.start.add(*offset).cast(), *length).as_mut()
            },
            // SAFETY: the same.
            Storage::File(file) => unsafe { file.values().as_mut() },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buffers_do_not_overlap_and_the_last_frees_its_slab() {
        let lengths = [0, 1, 1000, HUGE_PAGE, 3 * HUGE_PAGE + 1, 7];
        let buffer = |length| Buffer::new(BufferLifetime::Sequence, &vec![0_u8; length]);
        let mut buffers = lengths.map(buffer);
        buffers.iter_mut().zip(1..).for_each(|(buffer, mark)| buffer.fill(mark));
        for ((buffer, length), mark) in buffers.iter().zip(lengths).zip(1..) {
            assert!(*buffer.clone() == vec![mark; length]);
        }
        drop(buffers);
        assert_eq!(SEQUENCE_ALLOCATOR.with_borrow(|allocator| allocator.slab.strong_count()), 0);
    }

    #[test]
    fn contending_threads_all_get_the_spare_slab_list() {
        let ask = || assert!((0..200_000).all(|_| spare_mappings().is_some()));
        std::thread::scope(|scope| {
            scope.spawn(ask);
            ask();
        });
    }
}
