//! Qwen3 through its public interface. Parity with the reference is tested from Python.

mod checkpoints;
#[path = "../common/mod.rs"]
mod common;
mod fixture;

use std::num::NonZero;
use std::path::Path;

use stenofarm_kernels::Kernels;
use stenofarm_networks::qwen3::{
    Aligner, ClassifyRequest, Clip, GenerateRequest, Network, Recognizer, ScoreRequest,
};
use stenofarm_networks::{Error, FinishReason, Generation, GenerationRules, Token};

use crate::fixture::{AUDIO, CLASSES, CONTEXT, TIMESTAMP, VOCABULARY};

const PROMPT: [Token; 5] = [1, 2, AUDIO, 3, 4];
/// Lengths in samples: padded, with a short last piece, and with a second window.
const CHUNKS: [usize; 3] = [100, 23_456, 150_001];

fn load(folder: &Path) -> Recognizer {
    Recognizer::load(folder, Kernels::fastest(), NonZero::new(2)).unwrap()
}

fn open(network: &Network, lengths: &[usize]) -> Vec<Clip> {
    let noise = |&length: &usize| {
        let mut rng = fastrand::Rng::with_seed(length as u64);
        (0..length).map(|_| rng.f32() - 0.5).collect()
    };
    network.open(&lengths.iter().map(noise).collect::<Vec<_>>()).unwrap()
}

fn scoring(clip: &Clip, prompt: &[Token]) -> ScoreRequest {
    let candidates = (0..VOCABULARY as Token).collect();
    ScoreRequest { clip: clip.clone(), prompt: prompt.to_vec(), candidates }
}

fn generating(clip: &Clip, prompt: &[Token], max_tokens: usize) -> GenerateRequest {
    let rules = GenerationRules { max_tokens, ..Default::default() };
    GenerateRequest { clip: clip.clone(), prompt: prompt.to_vec(), rules }
}

fn recognize(model: &Recognizer, clips: &[Clip], prompt: &[Token]) -> Vec<(Vec<f32>, Generation)> {
    let scores = model.score(&clips.iter().map(|c| scoring(c, prompt)).collect::<Vec<_>>());
    let generations = model.generate(clips.iter().map(|c| generating(c, prompt, 6)).collect());
    scores.unwrap().into_iter().zip(generations.unwrap()).collect()
}

fn classify(model: &Aligner, lengths: &[usize], tokens: &[Token]) -> Vec<Vec<f32>> {
    let request = |clip| ClassifyRequest { clip, tokens: tokens.to_vec() };
    let requests: Vec<_> = open(model.network(), lengths).into_iter().map(request).collect();
    model.classify(&requests).unwrap().into_iter().map(|logits| logits.into_values()).collect()
}

#[test]
fn batches_and_threads_change_no_bit() {
    let folders =
        (fixture::recognizer().write("qwen-same"), fixture::aligner().write("qwen-same-times"));
    for kernels in Kernels::available() {
        let run = |threads, lengths: &[usize]| -> Vec<_> {
            let model = Recognizer::load(&folders.0, kernels, NonZero::new(threads)).unwrap();
            let aligner = Aligner::load(&folders.1, kernels, NonZero::new(threads)).unwrap();
            let said = recognize(&model, &open(model.network(), lengths), &PROMPT);
            said.into_iter().zip(classify(&aligner, lengths, &[AUDIO, 7, TIMESTAMP])).collect()
        };
        let alone: Vec<_> = CHUNKS.iter().flat_map(|&length| run(1, &[length])).collect();
        assert_ne!(alone[0], alone[1]);
        for threads in [2, 7] {
            assert_eq!(run(threads, &CHUNKS), alone, "{kernels:?}");
        }
    }
}

#[test]
fn a_clip_that_remembers_a_prompt_gives_the_bits_of_a_fresh_one() {
    let model = load(&fixture::recognizer().write("qwen-memo"));
    let fresh = || open(model.network(), &CHUNKS[2..]);
    let used = fresh();
    recognize(&model, &used, &PROMPT);
    let remembered = used[0].rows().height() + PROMPT.len() - 2;
    assert_eq!(used[0].remembered(), remembered);
    let longer = [&PROMPT[..], &[5, 6, 7]].concat();
    assert_eq!(recognize(&model, &used, &longer), recognize(&model, &fresh(), &longer));
    assert_eq!(used[0].remembered(), remembered, "the longer prompt was read afresh");
    let much_longer = [&PROMPT[..], &[8; 30]].concat();
    for prompt in [&much_longer[..], &[1, 2, AUDIO], &[1, 2, AUDIO, 9, 4], &[1, AUDIO, 3], &PROMPT]
    {
        assert_eq!(recognize(&model, &used, prompt), recognize(&model, &fresh(), prompt));
    }
}

#[test]
fn steps_give_the_bits_of_a_prompt() {
    let model = load(&fixture::recognizer().write("qwen-steps"));
    let clips = open(model.network(), &CHUNKS[1..2]);
    let mut request = generating(&clips[0], &PROMPT, 60);
    request.rules.suppress = vec![AUDIO];
    let Generation { mut tokens, logprobs, .. } = model.generate(vec![request]).unwrap().remove(0);
    let last = tokens.pop().unwrap() as usize;
    let scores = model.score(&[scoring(&clips[0], &[&PROMPT[..], &tokens].concat())]).unwrap();
    assert_eq!(Some(&scores[0][last]), logprobs.last());
}

#[test]
fn a_clip_has_thirteen_rows_a_second() {
    let model = load(&fixture::recognizer().write("qwen-rows"));
    let clips = open(model.network(), &[0, 8000, 16_159, 16_160, 136_000]);
    assert_eq!(clips.iter().map(|c| c.rows().height()).collect::<Vec<_>>(), [7, 7, 13, 14, 111]);
}

#[test]
fn generation_ends_with_the_context() {
    let model = load(&fixture::recognizer().write("qwen-context"));
    let clip = &open(model.network(), &CHUNKS[2..])[0];
    let said = model.generate(vec![generating(clip, &[AUDIO], usize::MAX)]).unwrap().remove(0);
    assert_eq!(said.tokens.len(), CONTEXT - clip.rows().height());
    assert_eq!(said.finish_reason, FinishReason::Length);
}

#[test]
fn bad_requests_are_refused_before_any_runs() {
    let folder = fixture::recognizer().write("qwen-requests");
    let (model, other) = (load(&folder), load(&folder));
    let [own, foreign] = [&model, &other].map(|m| open(m.network(), &CHUNKS[1..2]).remove(0));
    let too_long = [&[AUDIO][..], &[1; CONTEXT - 2]].concat();
    let unknown = [AUDIO, VOCABULARY as Token];
    let bad: [(_, &[Token]); 5] = [
        (&own, &[1]),
        (&own, &[AUDIO, AUDIO]),
        (&own, &too_long),
        (&own, &unknown),
        (&foreign, &PROMPT),
    ];
    for (clip, prompt) in bad {
        let scores = model.score(&[scoring(&own, &PROMPT), scoring(clip, prompt)]);
        assert!(matches!(scores, Err(Error::Request(_))), "{prompt:?}");
        let said = model.generate(vec![generating(&own, &PROMPT, 1), generating(clip, prompt, 1)]);
        assert!(matches!(said, Err(Error::Request(_))), "{prompt:?}");
    }
    assert_eq!(own.remembered(), 0);
    for chunk in [vec![f32::NAN], vec![0.0; CONTEXT * 1600]] {
        assert!(matches!(model.network().open(&[chunk]), Err(Error::Request(_))));
    }
}

#[test]
fn the_aligner_gives_a_row_for_each_timestamp() {
    let model =
        Aligner::load(&fixture::aligner().write("qwen-times"), Kernels::fastest(), None).unwrap();
    let logits = |tokens: &[Token]| classify(&model, &CHUNKS[..1], tokens).remove(0);
    let two = logits(&[AUDIO, 7, TIMESTAMP, 8, TIMESTAMP, 9]);
    assert_eq!(two.len(), 2 * CLASSES);
    assert_eq!(logits(&[AUDIO, 7, TIMESTAMP]), two[..CLASSES]);
    assert!(logits(&[AUDIO, 7]).is_empty());
}
