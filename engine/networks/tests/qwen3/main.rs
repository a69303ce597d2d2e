//! Qwen3 through its public interface. Parity with the reference is tested from Python.

mod checkpoints;
#[path = "../common/mod.rs"]
mod common;
mod fixture;

use std::num::NonZero;
use std::path::Path;

use stenofarm_kernels::Kernels;
use stenofarm_networks::qwen3::{
    Aligner, ClassifyRequest, EncodedAudio, GenerateRequest, Network, Recognizer, ScoreRequest,
};
use stenofarm_networks::{DecodingOptions, Error, FinishReason, Generation, Token};

use crate::fixture::{AUDIO, CLASSES, CONTEXT, TIMESTAMP, VOCABULARY};

const PROMPT: [Token; 5] = [1, 2, AUDIO, 3, 4];
/// Lengths in samples: padded, with a short last piece, and with a second window.
const CHUNKS: [usize; 3] = [100, 23_456, 150_001];

fn load(folder: &Path) -> Recognizer {
    Recognizer::load(folder, Kernels::fastest(), NonZero::new(2)).unwrap()
}

fn encode(network: &Network, lengths: &[usize]) -> Vec<EncodedAudio> {
    let noise = |&length: &usize| {
        let mut rng = fastrand::Rng::with_seed(length as u64);
        (0..length).map(|_| rng.f32() - 0.5).collect()
    };
    network.encode(&lengths.iter().map(noise).collect::<Vec<_>>()).unwrap()
}

fn score_request(encoded: &EncodedAudio, prompt: &[Token]) -> ScoreRequest {
    let candidates = (0..VOCABULARY as Token).collect();
    ScoreRequest { encoded: encoded.clone(), prompt: prompt.to_vec(), candidates }
}

fn generate_request(
    encoded: &EncodedAudio,
    prompt: &[Token],
    max_tokens: usize,
) -> GenerateRequest {
    let options = DecodingOptions { max_tokens, ..Default::default() };
    GenerateRequest { encoded: encoded.clone(), prompt: prompt.to_vec(), options }
}

fn recognize(
    model: &Recognizer,
    encodings: &[EncodedAudio],
    prompt: &[Token],
) -> Vec<(Vec<f32>, Generation)> {
    let scores =
        model.score(&encodings.iter().map(|c| score_request(c, prompt)).collect::<Vec<_>>());
    let generations =
        model.generate(encodings.iter().map(|c| generate_request(c, prompt, 6)).collect());
    scores.unwrap().into_iter().zip(generations.unwrap()).collect()
}

fn classify(model: &Aligner, lengths: &[usize], tokens: &[Token]) -> Vec<Vec<f32>> {
    let request = |encoded| ClassifyRequest { encoded, tokens: tokens.to_vec() };
    let requests: Vec<_> = encode(model.network(), lengths).into_iter().map(request).collect();
    model.classify(&requests).unwrap().into_iter().map(|logits| logits.into_values()).collect()
}

#[test]
fn results_are_bit_identical_for_any_batch_and_thread_count() {
    let folders =
        (fixture::recognizer().write("qwen-same"), fixture::aligner().write("qwen-same-times"));
    for kernels in Kernels::available() {
        let run = |threads, lengths: &[usize]| -> Vec<_> {
            let model = Recognizer::load(&folders.0, kernels, NonZero::new(threads)).unwrap();
            let aligner = Aligner::load(&folders.1, kernels, NonZero::new(threads)).unwrap();
            let generated = recognize(&model, &encode(model.network(), lengths), &PROMPT);
            generated.into_iter().zip(classify(&aligner, lengths, &[AUDIO, 7, TIMESTAMP])).collect()
        };
        let alone: Vec<_> = CHUNKS.iter().flat_map(|&length| run(1, &[length])).collect();
        assert_ne!(alone[0], alone[1]);
        for threads in [2, 7] {
            assert_eq!(run(threads, &CHUNKS), alone, "{kernels:?}");
        }
    }
}

#[test]
fn a_cached_prefix_gives_bit_identical_results() {
    let model = load(&fixture::recognizer().write("qwen-memo"));
    let fresh = || encode(model.network(), &CHUNKS[2..]);
    let used = fresh();
    recognize(&model, &used, &PROMPT);
    let cached_tokens = used[0].embeddings().height() + PROMPT.len() - 2;
    assert_eq!(used[0].cached_tokens(), cached_tokens);
    let longer = [&PROMPT[..], &[5, 6, 7]].concat();
    assert_eq!(recognize(&model, &used, &longer), recognize(&model, &fresh(), &longer));
    assert_eq!(used[0].cached_tokens(), cached_tokens, "the longer prompt was read afresh");
    let much_longer = [&PROMPT[..], &[8; 30]].concat();
    for prompt in [&much_longer[..], &[1, 2, AUDIO], &[1, 2, AUDIO, 9, 4], &[1, AUDIO, 3], &PROMPT]
    {
        assert_eq!(recognize(&model, &used, prompt), recognize(&model, &fresh(), prompt));
    }
}

#[test]
fn decode_steps_are_bit_identical_to_prefill() {
    let model = load(&fixture::recognizer().write("qwen-steps"));
    let encodings = encode(model.network(), &CHUNKS[1..2]);
    let mut request = generate_request(&encodings[0], &PROMPT, 60);
    request.options.suppress = vec![AUDIO];
    let Generation { mut tokens, logprobs, .. } = model.generate(vec![request]).unwrap().remove(0);
    let last = tokens.pop().unwrap() as usize;
    let scores =
        model.score(&[score_request(&encodings[0], &[&PROMPT[..], &tokens].concat())]).unwrap();
    assert_eq!(Some(&scores[0][last]), logprobs.last());
}

#[test]
fn the_encoder_gives_thirteen_embeddings_a_second() {
    let model = load(&fixture::recognizer().write("qwen-rows"));
    let encodings = encode(model.network(), &[0, 8000, 16_159, 16_160, 136_000]);
    assert_eq!(
        encodings.iter().map(|c| c.embeddings().height()).collect::<Vec<_>>(),
        [7, 7, 13, 14, 111]
    );
}

#[test]
fn generation_ends_with_the_context() {
    let model = load(&fixture::recognizer().write("qwen-context"));
    let encoded = &encode(model.network(), &CHUNKS[2..])[0];
    let generated =
        model.generate(vec![generate_request(encoded, &[AUDIO], usize::MAX)]).unwrap().remove(0);
    assert_eq!(generated.tokens.len(), CONTEXT - encoded.embeddings().height());
    assert_eq!(generated.finish_reason, FinishReason::Length);
}

#[test]
fn bad_requests_are_refused_before_any_runs() {
    let folder = fixture::recognizer().write("qwen-requests");
    let (model, other) = (load(&folder), load(&folder));
    let [own, foreign] = [&model, &other].map(|m| encode(m.network(), &CHUNKS[1..2]).remove(0));
    let too_long = [&[AUDIO][..], &[1; CONTEXT - 2]].concat();
    let unknown = [AUDIO, VOCABULARY as Token];
    let bad: [(_, &[Token]); 5] = [
        (&own, &[1]),
        (&own, &[AUDIO, AUDIO]),
        (&own, &too_long),
        (&own, &unknown),
        (&foreign, &PROMPT),
    ];
    for (encoded, prompt) in bad {
        let scores = model.score(&[score_request(&own, &PROMPT), score_request(encoded, prompt)]);
        assert!(matches!(scores, Err(Error::Request(_))), "{prompt:?}");
        let generated = model.generate(vec![
            generate_request(&own, &PROMPT, 1),
            generate_request(encoded, prompt, 1),
        ]);
        assert!(matches!(generated, Err(Error::Request(_))), "{prompt:?}");
    }
    assert_eq!(own.cached_tokens(), 0);
    for chunk in [vec![f32::NAN], vec![0.0; CONTEXT * 1600]] {
        assert!(matches!(model.network().encode(&[chunk]), Err(Error::Request(_))));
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
