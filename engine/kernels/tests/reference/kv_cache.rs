use fastrand::Rng;
use stenofarm_kernels::{BufferLifetime, Kernels, PagedKvCache};

use crate::{Rows, assert_close, dot, random_rows, views, views_mut};

/// Values are within 1, and `f16` keeps 11 bits.
const TOLERANCE: f64 = 1e-3;

fn filled(kernels: Kernels, keys: &[Vec<f32>], values: &[Vec<f32>]) -> PagedKvCache {
    let mut cache = PagedKvCache::new(kernels, keys[0].len(), BufferLifetime::Sequence);
    keys.iter().zip(values).for_each(|(key, value)| cache.push(key, value));
    cache
}

/// Query `i` sees `first + i` tokens.
fn causal(cache: &PagedKvCache, queries: &[Vec<f32>], first: usize) -> Rows {
    let (mut out, visible) = (queries.to_vec(), Vec::from_iter(first..first + queries.len()));
    cache.attend(&views(queries), &visible, &mut views_mut(&mut out));
    out
}

fn check(queries: &Rows, keys: &Rows, values: &Rows) {
    let width = keys[0].len();
    for kernels in Kernels::available() {
        for (last, actual) in causal(&filled(kernels, keys, values), queries, 1).iter().enumerate()
        {
            let weight = |key: &Vec<f32>| (dot(&queries[last], key) / (width as f64).sqrt()).exp();
            let weights: Vec<_> = keys[..=last].iter().map(weight).collect();
            let mix = |channel: usize| {
                let terms = weights.iter().zip(values).map(|(w, v)| w * f64::from(v[channel]));
                terms.sum::<f64>() / weights.iter().sum::<f64>()
            };
            let expected: Vec<_> = (0..width).map(mix).collect();
            assert_close(actual, &expected, TOLERANCE, (kernels, width, last));
        }
    }
}

#[test]
fn attention_matches_the_reference() {
    let rng = &mut Rng::with_seed(1);
    for (tokens, width) in [(1, 1), (7, 18), (64, 64), (65, 128), (131, 70)] {
        let [queries, keys, values] = [(); 3].map(|()| random_rows(rng, tokens, width));
        check(&queries, &keys, &values);
    }
}

#[test]
fn outlier_channels_in_keys_or_queries_cost_no_accuracy() {
    const GAIN: f32 = 5000.0;
    let rng = &mut Rng::with_seed(2);
    let [mut queries, mut keys, values] = [(); 3].map(|()| random_rows(rng, 70, 128));
    for (query, key) in queries.iter_mut().zip(&mut keys) {
        (query[3], key[3]) = (query[3] / GAIN, key[3] * GAIN);
        (query[90], key[90]) = (query[90] * GAIN, key[90] / GAIN);
    }
    check(&queries, &keys, &values);
}

#[test]
fn values_are_rounded_to_the_nearest_finite_half() {
    let least = 0.5_f32.powi(24);
    let value = vec![0.0, -1.0003, 1.0007, 1e9, -1e9, 3.2 * least, -0.4 * least];
    let expected = [0.0, -1.0, 1.0 + 1.0 / 1024.0, 65504.0, -65504.0, 3.0 * f64::from(least), 0.0];
    let zeros = [vec![0.0; value.len()]];
    for kernels in Kernels::available() {
        let out = causal(&filled(kernels, &zeros, std::slice::from_ref(&value)), &zeros, 1);
        for (&actual, expected) in out[0].iter().zip(expected) {
            assert_close(&[actual], &[expected], 1e-6 * expected.abs(), kernels);
        }
    }
}

#[test]
fn a_truncated_clone_matches_a_fresh_cache_and_copies_on_write() {
    const KEPT: usize = 70;
    let rng = &mut Rng::with_seed(3);
    let [queries, keys, values, others] = [(); 4].map(|()| random_rows(rng, 140, 40));
    for kernels in Kernels::available() {
        let expected = causal(&filled(kernels, &keys, &values), &queries, 1);
        let original = filled(kernels, &[&keys[..KEPT], &others[KEPT..]].concat(), &values);
        let before = causal(&original, &queries, 1);
        let mut clone = original.clone();
        clone.truncate(KEPT);
        for token in KEPT..keys.len() {
            clone.push(&keys[token], &values[token]);
            assert_eq!(causal(&clone, &queries[token..=token], token + 1)[0], expected[token]);
        }
        assert_eq!(causal(&original, &queries, 1), before);
    }
}
