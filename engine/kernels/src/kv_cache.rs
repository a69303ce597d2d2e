//! A paged KV cache for one head, stored as `f16`, and `f32` attention over it.
//!
//! Pages are shared copy-on-write, so sequences with a common prefix store it once (Kwon et al.,
//! "Efficient Memory Management for Large Language Model Serving with PagedAttention", 2023). Each
//! `f16` has its own exponent, so an outlier channel in the keys costs the others no accuracy.

use std::f32::consts::LOG2_E;
use std::sync::Arc;

use crate::buffer::{Buffer, BufferLifetime};
use crate::math::exp2_shifted;
use crate::simd::{Half, LANES, LINE, Vector, for_tile_height, to_half, vectorized};
use crate::{Kernels, PANEL_COLUMNS, TILE_ROWS};

const PAGE_TOKENS: usize = PANEL_COLUMNS;
/// The prefetch distance, in strips.
const PREFETCH_STRIPS: usize = 48;

/// One channel of a page's keys, or 64 channels of one token's value.
#[derive(Clone, Copy)]
#[repr(align(64))]
struct Strip([[Half; LANES]; 4]);

/// One head's KV cache, which grows by a token at a time. Clones share pages until they write.
#[derive(Clone)]
pub struct PagedKvCache {
    kernels: Kernels,
    lifetime: BufferLifetime,
    width: usize,
    length: usize,
    /// Each has keys as `[channel]`, then values as `[channel / 64][token]`.
    pages: Vec<Arc<Buffer<Strip>>>,
}

impl PagedKvCache {
    pub fn new(kernels: Kernels, width: usize, lifetime: BufferLifetime) -> Self {
        Self { kernels, lifetime, width, length: 0, pages: Vec::new() }
    }

    pub fn length(&self) -> usize {
        self.length
    }

    /// Drops all but the first `length` tokens.
    pub fn truncate(&mut self, length: usize) {
        self.length = self.length.min(length);
        self.pages.truncate(self.length.div_ceil(PAGE_TOKENS));
    }

    /// Appends one token's key and value. Magnitudes above `f16`'s 65504 are clamped.
    pub fn push(&mut self, key: &[f32], value: &[f32]) {
        assert!(key.len() == self.width && value.len() == self.width);
        let (page, token) = (self.length / PAGE_TOKENS, self.length % PAGE_TOKENS);
        if page == self.pages.len() {
            let strips = self.width + self.width.div_ceil(PANEL_COLUMNS) * PAGE_TOKENS;
            self.pages.push(Arc::new(Buffer::filled(
                self.lifetime,
                Strip([[0; LANES]; 4]),
                strips,
            )));
        }
        let page: &mut Buffer<_> = Arc::make_mut(&mut self.pages[page]);
        write(self.kernels, page, token, key, value);
        self.length += 1;
    }

    /// Writes `softmax(query * keys^T / sqrt(width)) * values` for each query. Query `i` attends to
    /// the first `visible[i]` tokens, which is how a causal mask is given.
    pub fn attend(&self, queries: &[&[f32]], visible: &[usize], out: &mut [&mut [f32]]) {
        assert!(queries.len() == out.len() && visible.len() == out.len());
        assert!(visible.iter().all(|count| (1..=self.length).contains(count)));
        attend(self.kernels, self, queries, visible, out);
    }
}

vectorized! {
    fn write<V>(page: &mut [Strip], token: usize, key: &[f32], value: &[f32]) {
        let (keys, values) = page.split_at_mut(key.len());
        for (index, keys) in keys.chunks_mut(LANES).enumerate() {
            let halves = to_half(V::load_at(key, index * LANES));
            for (strip, half) in keys.iter_mut().zip(halves) {
                strip.0[token / LANES][token % LANES] = half;
            }
            let halves = to_half(V::load_at(value, index * LANES));
            values[index / 4 * PAGE_TOKENS + token].0[index % 4] = halves;
        }
    }
}

vectorized! {
    fn attend<V>(
        cache: &PagedKvCache,
        queries: &[&[f32]],
        visible: &[usize],
        out: &mut [&mut [f32]],
    ) {
        let mut scores = vec![0.0; out.len().min(TILE_ROWS) * cache.pages.len() * PAGE_TOKENS];
        let tiles = queries.chunks(TILE_ROWS).zip(visible.chunks(TILE_ROWS));
        for ((queries, visible), out) in tiles.zip(out.chunks_mut(TILE_ROWS)) {
            for_tile_height!(
                out.len(),
                attend_tile::<V>(cache, queries, visible, &mut scores, out)
            );
        }
    }
}

#[inline(always)]
fn attend_tile<V: Vector, const ROWS: usize>(
    cache: &PagedKvCache,
    queries: &[&[f32]],
    visible: &[usize],
    scores: &mut [f32],
    out: &mut [&mut [f32]],
) {
    let max_visible = visible.iter().copied().fold(0, usize::max);
    let pages = &cache.pages[..max_visible.div_ceil(PAGE_TOKENS)];
    let stride = pages.len() * PAGE_TOKENS;
    let scale = V::splat(LOG2_E / (cache.width as f32).sqrt());
    let queries = *queries.first_chunk::<ROWS>().expect("a query for each row");
    for (index, page) in pages.iter().enumerate() {
        let next = next_strips(pages, index, 0, cache.width);
        let sums = add_products(queries, &page[..cache.width], next, [[V::splat(0.0); 4]; ROWS]);
        for r in 0..ROWS {
            for c in 0..4 {
                (sums[r][c] * scale).store_at(scores, r * stride + index * PAGE_TOKENS + c * LANES);
            }
        }
    }
    let mut normalizers = [0.0; ROWS];
    for r in 0..ROWS {
        let (unmasked, masked) = scores[r * stride..][..max_visible].split_at_mut(visible[r]);
        normalizers[r] = 1.0 / exp2_shifted::<V>(unmasked);
        // A weight of zero changes no bit of a sum, so a row does not depend on its tile.
        masked.fill(0.0);
    }
    for channel in (0..cache.width).step_by(PANEL_COLUMNS) {
        let mut sums = [[V::splat(0.0); 4]; ROWS];
        for (index, page) in pages.iter().enumerate() {
            let first = index * PAGE_TOKENS;
            let mut weights = [&scores[..0]; ROWS];
            for r in 0..ROWS {
                weights[r] = &scores[r * stride + first..];
            }
            let start = cache.width + channel;
            let next = next_strips(pages, index, start, start + PAGE_TOKENS);
            let values = &page[start..][..PAGE_TOKENS.min(max_visible - first)];
            sums = add_products(weights, values, next, sums);
        }
        for r in 0..ROWS {
            for c in 0..4 {
                (sums[r][c] * V::splat(normalizers[r])).store_at(out[r], channel + c * LANES);
            }
        }
    }
}

/// Returns the address that is read after a page's strips `start..end`, for prefetching: the same
/// strips of the next page, or else the strips that follow them in the first page.
#[inline(always)]
fn next_strips(
    pages: &[Arc<Buffer<Strip>>],
    page: usize,
    start: usize,
    end: usize,
) -> *const Strip {
    match pages.get(page + 1) {
        Some(next) => next[start..].as_ptr(),
        None => pages[0][end..].as_ptr(),
    }
}

/// Adds each strip, times the row's factor for it, to each row of `sums`. `next` is prefetched.
#[inline(always)]
fn add_products<V: Vector, const ROWS: usize>(
    mut factors: [&[f32]; ROWS],
    strips: &[Strip],
    next: *const Strip,
    mut sums: [[V; 4]; ROWS],
) -> [[V; 4]; ROWS] {
    for r in 0..ROWS {
        factors[r] = &factors[r][..strips.len()];
    }
    for pass in 0..4 / V::TILE_VECTORS {
        for k in 0..strips.len() {
            // Full tiles come many to a call, and find the strips cached.
            if ROWS < TILE_ROWS && pass == 0 {
                let ahead = match strips.get(k + PREFETCH_STRIPS) {
                    Some(strip) => std::ptr::from_ref(strip),
                    None => next.wrapping_add(k + PREFETCH_STRIPS - strips.len()),
                };
                V::prefetch(ahead.cast());
                V::prefetch(ahead.cast::<i8>().wrapping_add(LINE));
            }
            for c in pass * V::TILE_VECTORS..(pass + 1) * V::TILE_VECTORS {
                let values = V::load_f16(&strips[k].0[c]);
                for r in 0..ROWS {
                    sums[r][c] = values.mul_add(V::splat(factors[r][k]), sums[r][c]);
                }
            }
        }
    }
    sums
}
