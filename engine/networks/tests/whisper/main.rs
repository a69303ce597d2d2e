//! Whisper through its public interface. Parity with the reference is tested from Python.

mod checkpoints;
#[path = "../common/mod.rs"]
mod common;
mod fixture;

use std::num::NonZero;
use std::path::Path;

use stenofarm_kernels::Kernels;
use stenofarm_networks::whisper::{
    AlignRequest, EncodedAudio, GenerateRequest, ScoreRequest, Whisper,
};
use stenofarm_networks::{DecodingOptions, Generation, Token};

use crate::fixture::{FRAMES, Fixture, VOCABULARY};

#[derive(Debug, PartialEq)]
struct Outcome {
    scores: Vec<f32>,
    generation: Generation,
    attention: Vec<f32>,
}

fn load(folder: &Path, kernels: Kernels, threads: usize) -> Whisper {
    Whisper::load(folder, kernels, NonZero::new(threads), None).unwrap()
}

/// Runs every call on one batch. A case, from 1 to 5, sets the audio, the prompt and the budget.
fn outcomes(model: &Whisper, cases: &[usize]) -> Vec<Outcome> {
    let noise = |&case: &usize| {
        let mut rng = fastrand::Rng::with_seed(case as u64);
        (0..FRAMES * 320 / case).map(|_| rng.f32() - 0.5).collect()
    };
    let encodings = model.encode(&cases.iter().map(noise).collect::<Vec<_>>(), usize::MAX).unwrap();
    let asked = || {
        encodings.iter().cloned().zip(cases.iter().map(|&case| (0..2 * case as Token).collect()))
    };
    let score = |(encoded, prompt)| ScoreRequest {
        encoded,
        prompt,
        candidates: (0..VOCABULARY as Token).collect(),
    };
    let generate = |(encoded, prompt): (EncodedAudio, Vec<Token>)| {
        let options = DecodingOptions { max_tokens: 12 - prompt.len(), ..Default::default() };
        GenerateRequest { encoded, prompt, options }
    };
    let align = |(encoded, tokens)| AlignRequest { encoded, tokens, heads: vec![(1, 1), (0, 0)] };

    let scores = model.score(&asked().map(score).collect::<Vec<_>>()).unwrap();
    let generations = model.generate(asked().map(generate).collect()).unwrap();
    let maps = model.align(&asked().map(align).collect::<Vec<_>>()).unwrap();
    let all = scores.into_iter().zip(generations).zip(maps);
    all.map(|((scores, generation), map)| Outcome { scores, generation, attention: map.values })
        .collect()
}

#[test]
fn results_are_bit_identical_for_any_batch_and_thread_count() {
    let (folder, cases) = (Fixture::new().write("determinism"), [1, 2, 3, 4, 5]);
    for kernels in Kernels::available() {
        let single = load(&folder, kernels, 1);
        let alone: Vec<_> = cases.iter().flat_map(|&case| outcomes(&single, &[case])).collect();
        assert_ne!(alone[0].scores, alone[1].scores);
        for threads in [2, 7] {
            assert_eq!(outcomes(&load(&folder, kernels, threads), &cases), alone, "{kernels:?}");
        }
    }
}

#[test]
fn kernel_sets_agree() {
    /// Log-probabilities span about five here.
    const TOLERANCE: f32 = 0.1;
    let folder = Fixture::new().write("agreement");
    let scores = |kernels| outcomes(&load(&folder, kernels, 1), &[2]).remove(0).scores;
    let portable = scores(Kernels::named("portable").unwrap());
    for kernels in Kernels::available() {
        for (actual, expected) in scores(kernels).iter().zip(&portable) {
            assert!((actual - expected).abs() < TOLERANCE, "{kernels:?}: {actual}, not {expected}");
        }
    }
}
