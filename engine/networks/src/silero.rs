//! Silero's voice activity detector (VAD), for 16 kHz audio.
//!
//! A frame's four STFT spectra pass through four convolutions, which leave one row for an LSTM.
//! Only the LSTM's recurrence depends on the previous frame, so everything else is batched.

use std::collections::HashMap;
use std::sync::Arc;

use realfft::{RealFftPlanner, RealToComplex};
use stenofarm_kernels::{FloatLinear, Kernels, TILE_ROWS, lstm_step};

use crate::error::require;
use crate::mel::check_samples;
use crate::weights::channels_last;
use crate::{Error, Matrix, Result};

const FRAME: usize = 512;
/// Samples of the previous frame that precede a frame, and of reflection padding that follow it.
const CONTEXT: usize = 64;
const WINDOW: usize = 256;
const HOP: usize = 128;
const BINS: usize = WINDOW / 2 + 1;
const SPECTRA: usize = FRAME / HOP;
const TAPS: usize = 3;
/// The input channels, output channels and stride of each convolution.
const ENCODER: [(usize, usize, usize); 4] =
    [(BINS, 128, 1), (128, 64, 2), (64, 64, 2), (64, HIDDEN, 1)];
const HIDDEN: usize = 128;
const GATES: usize = 4 * HIDDEN;
/// Enough frames to amortise reading the weights, and few enough to stay in the L2 cache.
const BATCH_FRAMES: usize = 11 * TILE_ROWS;

/// Flattened tensors, by the names that they have in Silero's network.
pub type Tensors = HashMap<String, Vec<f32>>;

/// A stateful VAD for one stream. It runs on the caller's thread.
pub struct Silero {
    kernels: Kernels,
    fft: Arc<dyn RealToComplex<f32>>,
    window: Vec<f32>,
    encoder: Vec<Convolution>,
    input_weights: FloatLinear,
    hidden_weights: FloatLinear,
    gate_bias: Vec<f32>,
    head: Vec<f32>,
    head_bias: f32,
    state: State,
}

struct State {
    context: [f32; CONTEXT],
    cell: [f32; HIDDEN],
    hidden: [f32; HIDDEN],
}

impl State {
    const INITIAL: Self =
        Self { context: [0.0; CONTEXT], cell: [0.0; HIDDEN], hidden: [0.0; HIDDEN] };
}

impl Silero {
    pub fn new(tensors: &Tensors, kernels: Kernels) -> Result<Self> {
        let recurrent = |name| -> Result<_> {
            let weights = Matrix::new(tensor(tensors, name, GATES * HIDDEN)?, HIDDEN);
            Ok(FloatLinear::new(kernels, &weights.rows()))
        };
        let input_bias = tensor(tensors, "decoder.rnn.bias_ih", GATES)?;
        let hidden_bias = tensor(tensors, "decoder.rnn.bias_hh", GATES)?;
        // The basis is a windowed Fourier transform, so its row for 0 Hz is the window.
        let basis = tensor(tensors, "stft.forward_basis_buffer", 2 * BINS * WINDOW)?;
        let encoder = (0..ENCODER.len()).map(|layer| Convolution::new(tensors, layer, kernels));
        Ok(Self {
            kernels,
            fft: RealFftPlanner::new().plan_fft_forward(WINDOW),
            window: basis[..WINDOW].to_vec(),
            encoder: encoder.collect::<Result<_>>()?,
            input_weights: recurrent("decoder.rnn.weight_ih")?,
            hidden_weights: recurrent("decoder.rnn.weight_hh")?,
            gate_bias: input_bias.iter().zip(hidden_bias).map(|(a, b)| a + b).collect(),
            head: tensor(tensors, "decoder.decoder.2.weight", HIDDEN)?,
            head_bias: tensor(tensors, "decoder.decoder.2.bias", 1)?[0],
            state: State::INITIAL,
        })
    }

    pub fn reset(&mut self) {
        self.state = State::INITIAL;
    }

    /// Returns the probability of speech in each of the stream's next frames.
    pub fn speech_probabilities(&mut self, audio: &[f32]) -> Result<Vec<f32>> {
        require!(audio.len().is_multiple_of(FRAME), "the audio must be whole frames of {FRAME}");
        check_samples(audio)?;
        let mut probabilities = Vec::with_capacity(audio.len() / FRAME);
        for batch in audio.chunks(BATCH_FRAMES * FRAME) {
            let spectra = self.stft(batch);
            let features = self.encoder.iter().fold(spectra, |input, layer| layer.apply(&input));
            let mut gates = Matrix::new(self.gate_bias.repeat(features.height()), GATES);
            let mut gates = gates.rows_mut();
            self.input_weights.accumulate(&features.rows(), 0, &mut gates);
            probabilities.extend(gates.into_iter().map(|gates| self.step(gates)));
        }
        Ok(probabilities)
    }

    /// Returns a row of STFT magnitudes for each frame, as `[spectrum][bin]`.
    fn stft(&mut self, audio: &[f32]) -> Matrix {
        let mut windowed = self.fft.make_input_vec();
        let mut spectrum = self.fft.make_output_vec();
        let mut scratch = self.fft.make_scratch_vec();
        let mut signal = Vec::with_capacity(FRAME + 2 * CONTEXT);
        let mut magnitudes = Vec::with_capacity(audio.len() / HOP * BINS);
        for frame in audio.chunks(FRAME) {
            signal.clear();
            signal.extend_from_slice(&self.state.context);
            signal.extend_from_slice(frame);
            signal.extend(frame.iter().rev().skip(1).take(CONTEXT));
            self.state.context.copy_from_slice(&frame[FRAME - CONTEXT..]);
            for samples in signal.windows(WINDOW).step_by(HOP) {
                for ((out, sample), weight) in windowed.iter_mut().zip(samples).zip(&self.window) {
                    *out = sample * weight;
                }
                let done =
                    self.fft.process_with_scratch(&mut windowed, &mut spectrum, &mut scratch);
                done.expect("the buffers were made by the plan");
                magnitudes.extend(spectrum.iter().map(|bin| bin.norm_sqr().sqrt()));
            }
        }
        Matrix::new(magnitudes, SPECTRA * BINS)
    }

    /// Advances the LSTM by one frame, and returns that frame's probability of speech.
    fn step(&mut self, gates: &mut [f32]) -> f32 {
        let State { cell, hidden, .. } = &mut self.state;
        self.hidden_weights.accumulate(&[hidden], 0, &mut [gates]);
        lstm_step(self.kernels, gates, cell, hidden);
        let logit: f32 = hidden.iter().zip(&self.head).map(|(x, weight)| x.max(0.0) * weight).sum();
        1.0 / (1.0 + (-logit - self.head_bias).exp())
    }
}

/// A zero-padded 1-D convolution within one frame, followed by a ReLU.
struct Convolution {
    /// Its inputs are `[tap][channel]`.
    filters: FloatLinear,
    bias: Vec<f32>,
    channels: usize,
    stride: usize,
}

impl Convolution {
    fn new(tensors: &Tensors, layer: usize, kernels: Kernels) -> Result<Self> {
        let (channels, outputs, stride) = ENCODER[layer];
        let name = format!("encoder.{layer}.reparam_conv");
        let stored = tensor(tensors, &format!("{name}.weight"), outputs * channels * TAPS)?;
        let weights = channels_last(&Matrix::new(stored, channels * TAPS), TAPS);
        let bias = tensor(tensors, &format!("{name}.bias"), outputs)?;
        Ok(Self { filters: FloatLinear::new(kernels, &weights.rows()), bias, channels, stride })
    }

    /// Takes and returns a row of `[position][channel]` for each frame.
    fn apply(&self, input: &Matrix) -> Matrix {
        let (positions, outputs) = (input.width() / self.channels, self.bias.len());
        let out_positions = positions.div_ceil(self.stride);
        let mut values = self.bias.repeat(input.height() * out_positions);
        for position in 0..out_positions {
            // Taps that fall on the padding are skipped.
            let centre = position * self.stride;
            let (start, end) = (centre.saturating_sub(1), positions.min(centre + 2));
            let window = start * self.channels..end * self.channels;
            let rows: Vec<_> = input.rows().into_iter().map(|row| &row[window.clone()]).collect();
            let mut out: Vec<_> =
                values.chunks_mut(outputs).skip(position).step_by(out_positions).collect();
            self.filters.accumulate(&rows, (start + 1 - centre) * self.channels, &mut out);
        }
        values.iter_mut().for_each(|value| *value = value.max(0.0));
        Matrix::new(values, out_positions * outputs)
    }
}

fn tensor(tensors: &Tensors, name: &str, length: usize) -> Result<Vec<f32>> {
    let found = tensors.get(name).filter(|values| values.len() == length).cloned();
    found.ok_or_else(|| {
        Error::Checkpoint(format!("the voice detector has no {name} of {length} values"))
    })
}
