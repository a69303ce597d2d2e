//! Tests of the scheduler, on a decoder that counts upwards and steps only when the test lets it.

use std::sync::Mutex;
use std::sync::mpsc::{SyncSender, sync_channel};

use super::*;

const VOCABULARY: usize = 100;
/// A prompt that ends in this gets NaN logits.
const DAMAGED: Token = 90;
/// A prompt that ends in this makes the decoder panic.
const FATAL: Token = 91;

/// Reports each step's batch size as it begins, then again as it ends.
struct Counter(Mutex<SyncSender<usize>>);

impl DecoderModel for Counter {
    type State = ();

    fn forward(&self, inputs: &mut [DecoderInput<()>]) -> Matrix {
        for _ in 0..2 {
            // Once the test drops the receiver, steps run freely.
            let _ = self.0.lock().unwrap().send(inputs.len());
        }
        let mut logits = Matrix::zeros(inputs.len(), VOCABULARY);
        for (input, row) in inputs.iter().zip(logits.rows_mut()) {
            match *input.tokens.last().unwrap() {
                DAMAGED => row.fill(f32::NAN),
                FATAL => panic!("planted"),
                last => row[last as usize + 1] = 1.0,
            }
        }
        logits
    }

    fn logits(&self, hidden: &Matrix) -> Vec<Vec<f32>> {
        hidden.rows().into_iter().map(<[f32]>::to_vec).collect()
    }

    fn logit(&self, hidden: &[f32], token: Token) -> f32 {
        hidden[token as usize]
    }
}

fn start() -> (Scheduler<Counter>, Receiver<usize>) {
    let (report, sizes) = sync_channel(0);
    let (decoder, pool) = (Counter(Mutex::new(report)), Pool::shared(None).unwrap());
    (Scheduler::start(Arc::new(decoder), Kernels::fastest(), pool).unwrap(), sizes)
}

fn request(first: Token, max_tokens: usize) -> PreparedRequest<()> {
    let options = DecodingOptions { max_tokens, ..Default::default() };
    PreparedRequest { state: (), prompt: vec![first], options }
}

fn tokens(results: impl Iterator<Item = Result<Generation>>) -> Vec<Vec<Token>> {
    results.map(|result| result.unwrap().tokens).collect()
}

#[test]
fn a_later_call_joins_the_running_batch() {
    let (scheduler, sizes) = start();
    let early = scheduler.submit(vec![request(0, 4)]);
    assert_eq!(sizes.recv(), Ok(1));
    let late = scheduler.submit(vec![request(10, 1), request(20, 2)]);
    assert_eq!(sizes.iter().take(7).collect::<Vec<_>>(), [1, 3, 3, 2, 2, 1, 1]);
    assert_eq!(tokens(early), [[1, 2, 3, 4]]);
    assert_eq!(tokens(late), [vec![11], vec![21, 22]]);
}

#[test]
fn a_waiting_sequence_takes_the_first_free_slot() {
    let (scheduler, sizes) = start();
    let budget = |index| if index == 0 { 1 } else { 2 };
    let results =
        scheduler.submit((0..=MAX_BATCH).map(|index| request(0, budget(index))).collect());
    let steps: Vec<_> = sizes.iter().take(6).step_by(2).collect();
    assert_eq!(steps, [MAX_BATCH, MAX_BATCH, 1]);
    assert_eq!(tokens(results)[MAX_BATCH], [1, 2]);
}

#[test]
fn bad_logits_fail_only_their_own_sequence() {
    let scheduler = start().0;
    let mut results = scheduler.submit(vec![request(DAMAGED, 2), request(0, 2)]);
    assert!(results.next().unwrap().unwrap_err().to_string().contains("not finite"));
    assert_eq!(tokens(results), [[1, 2]]);
}

#[test]
fn the_scheduler_survives_a_panic() {
    let scheduler = start().0;
    assert!(matches!(scheduler.run(vec![request(FATAL, 2)]), Err(Error::Internal(_))));
    assert_eq!(tokens(scheduler.submit(vec![request(0, 2)])), [[1, 2]]);
}

fn sampled_by(sampler: Sampler) -> PreparedRequest<()> {
    let mut request = request(0, 3);
    request.options.sampler = Some(sampler);
    request
}

#[test]
fn a_blocked_sampler_blocks_no_other_call() {
    let scheduler = start().0;
    let ((enter, entered), (release, released)) = (channel(), channel::<()>());
    let released = Mutex::new(released);
    let waiting = sampled_by(Arc::new(move |generation, _| {
        enter.send(()).unwrap();
        let _ = released.lock().unwrap().recv();
        Ok(50 + generation.len() as Token)
    }));
    std::thread::scope(|scope| {
        let call = scope.spawn(|| tokens(scheduler.submit(vec![waiting])));
        entered.recv().unwrap();
        assert_eq!(tokens(scheduler.submit(vec![request(0, 2)])), [[1, 2]]);
        drop(release);
        assert_eq!(call.join().unwrap(), [[50, 51, 52]]);
    });
}

#[test]
fn a_sampled_token_outside_the_vocabulary_fails_only_its_own_sequence() {
    let scheduler = start().0;
    let wild = sampled_by(Arc::new(|_, logits| Ok(logits.len() as Token)));
    let mut results = scheduler.submit(vec![wild, request(0, 2)]);
    assert!(results.next().unwrap().unwrap_err().to_string().contains("outside the vocabulary"));
    assert_eq!(tokens(results), [[1, 2]]);
}

/// After 2 it favours 7, and it always forbids 8.
fn table() -> BiasTable {
    let (tokens, biases) = (vec![2, 8, 7], vec![0.0, f32::NEG_INFINITY, 2.0]);
    BiasTable { starts: vec![0, 2, 3], tokens, biases, targets: vec![1, 0, 0], state: 0 }
}

#[test]
fn biases_follow_the_tokens_and_leave_the_logprobs_alone() {
    let mut biased = request(0, 4);
    (biased.options.biases, biased.options.top_logprobs) = (vec![table()], 2);
    let scheduler = start().0;
    let generation = scheduler.run(vec![biased]).unwrap().remove(0);
    assert_eq!(generation.tokens, [1, 2, 7, 0]);
    let (likely, unlikely) = (generation.logprobs[0], generation.logprobs[0] - 1.0);
    assert!((generation.logprobs[2] - unlikely).abs() < 1e-5);
    assert_eq!(generation.alternatives[2], [(3, likely), (0, generation.logprobs[2])]);
}

#[test]
fn a_malformed_table_is_refused() {
    let faults: [fn(&mut BiasTable); 7] = [
        |table| table.starts.clear(),
        |table| table.starts[1] = 9,
        |table| table.targets[0] = 2,
        |table| table.tokens[0] = 8,
        |table| table.tokens[2] = VOCABULARY as Token,
        |table| table.biases[0] = f32::NAN,
        |table| table.state = 2,
    ];
    assert!(table().check(VOCABULARY).is_ok());
    for fault in faults {
        let mut table = table();
        fault(&mut table);
        assert!(matches!(table.check(VOCABULARY), Err(Error::Request(_))), "{table:?}");
    }
}
