//! Silero's voice detector, for 16 kHz.
//!
//! A frame is four spectra, which four convolutions bring down to one row for an LSTM. Only the
//! LSTM's feedback has to wait for the frame before, so all else is done for many frames at once.

use std::collections::HashMap;
use std::sync::Arc;

use realfft::{RealFftPlanner, RealToComplex};
use stenofarm_kernels::{FloatLinear, Kernels, TILE_ROWS, lstm_step};

use crate::error::require;
use crate::layers::channels_last;
use crate::mel::check_samples;
use crate::{Error, Matrix, Result};

const FRAME: usize = 512;
/// A frame is heard after this much of the last one, and before as much of its own reflection.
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
/// Enough frames to pay for reading the weights, and few enough to stay in the L2 cache.
const BATCH_FRAMES: usize = 11 * TILE_ROWS;

/// Flattened tensors, by the names that they have in Silero's network.
pub type Tensors = HashMap<String, Vec<f32>>;

/// Listens to one stream, on the caller's thread.
pub struct Silero {
    kernels: Kernels,
    fft: Arc<dyn RealToComplex<f32>>,
    window: Vec<f32>,
    encoder: Vec<Convolution>,
    from_input: FloatLinear,
    from_hidden: FloatLinear,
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
    const FRESH: Self =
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
            from_input: recurrent("decoder.rnn.weight_ih")?,
            from_hidden: recurrent("decoder.rnn.weight_hh")?,
            gate_bias: input_bias.iter().zip(hidden_bias).map(|(a, b)| a + b).collect(),
            head: tensor(tensors, "decoder.decoder.2.weight", HIDDEN)?,
            head_bias: tensor(tensors, "decoder.decoder.2.bias", 1)?[0],
            state: State::FRESH,
        })
    }

    pub fn reset(&mut self) {
        self.state = State::FRESH;
    }

    /// Gives the probability of speech in each of the stream's next frames.
    pub fn listen(&mut self, audio: &[f32]) -> Result<Vec<f32>> {
        require!(audio.len().is_multiple_of(FRAME), "the audio must be whole frames of {FRAME}");
        check_samples(audio)?;
        let mut probabilities = Vec::with_capacity(audio.len() / FRAME);
        for batch in audio.chunks(BATCH_FRAMES * FRAME) {
            let spectra = self.spectra(batch);
            let features = self.encoder.iter().fold(spectra, |input, layer| layer.apply(&input));
            let mut gates = Matrix::new(self.gate_bias.repeat(features.height()), GATES);
            let mut gates = gates.rows_mut();
            self.from_input.accumulate(&features.rows(), 0, &mut gates);
            probabilities.extend(gates.into_iter().map(|gates| self.step(gates)));
        }
        Ok(probabilities)
    }

    /// Gives a row of `[spectrum][bin]` magnitudes for each frame.
    fn spectra(&mut self, audio: &[f32]) -> Matrix {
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

    fn step(&mut self, gates: &mut [f32]) -> f32 {
        let State { cell, hidden, .. } = &mut self.state;
        self.from_hidden.accumulate(&[hidden], 0, &mut [gates]);
        lstm_step(self.kernels, gates, cell, hidden);
        let logit: f32 = hidden.iter().zip(&self.head).map(|(x, weight)| x.max(0.0) * weight).sum();
        1.0 / (1.0 + (-logit - self.head_bias).exp())
    }
}

/// A convolution along one frame's places, with a border of zeros, and a ReLU.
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

    /// Takes and gives a row of `[place][channel]` for each frame.
    fn apply(&self, input: &Matrix) -> Matrix {
        let (places, outputs) = (input.width() / self.channels, self.bias.len());
        let out_places = places.div_ceil(self.stride);
        let mut values = self.bias.repeat(input.height() * out_places);
        for place in 0..out_places {
            // A tap that falls on the border is left out.
            let centre = place * self.stride;
            let (start, end) = (centre.saturating_sub(1), places.min(centre + 2));
            let reach = start * self.channels..end * self.channels;
            let rows: Vec<_> = input.rows().into_iter().map(|row| &row[reach.clone()]).collect();
            let mut out: Vec<_> =
                values.chunks_mut(outputs).skip(place).step_by(out_places).collect();
            self.filters.accumulate(&rows, (start + 1 - centre) * self.channels, &mut out);
        }
        values.iter_mut().for_each(|value| *value = value.max(0.0));
        Matrix::new(values, out_places * outputs)
    }
}

fn tensor(tensors: &Tensors, name: &str, length: usize) -> Result<Vec<f32>> {
    let found = tensors.get(name).filter(|values| values.len() == length).cloned();
    found.ok_or_else(|| {
        Error::Checkpoint(format!("the voice detector has no {name} of {length} values"))
    })
}
