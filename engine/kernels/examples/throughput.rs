//! Times the main kernels on one thread, at the sizes of whisper-small.
//!
//!     cargo run --release --example throughput [KERNELS]

use std::hint::black_box;
use std::time::Instant;

use stenofarm_kernels::{
    BufferLifetime, Epilogue, Kernels, Linear, QuantizedKvCache, QuantizedRows,
};

const WIDTH: usize = 768;
const INNER: usize = 3072;
const HEAD: usize = 64;
const FRAMES: usize = 1500;
const BLOCK_ROWS: usize = 96;
const DECODE_ROWS: usize = 8;
/// Decoding reads this much between two uses of a byte, so none of it is cached.
const COLD_BYTES: usize = 200 << 20;
/// The fastest of many short runs is the one that nothing interrupted.
const RUNS: usize = 200;

fn random(height: usize, width: usize) -> Vec<Vec<f32>> {
    (0..height).map(|_| (0..width).map(|_| fastrand::f32() - 0.5).collect()).collect()
}

fn views(rows: &[Vec<f32>]) -> Vec<&[f32]> {
    rows.iter().map(Vec::as_slice).collect()
}

fn views_mut(rows: &mut [Vec<f32>]) -> Vec<&mut [f32]> {
    rows.iter_mut().map(Vec::as_mut_slice).collect()
}

fn report(name: &str, amount: usize, unit: &str, mut work: impl FnMut(usize)) {
    let time = |run| {
        let start = Instant::now();
        work(run);
        start.elapsed().as_secs_f64()
    };
    let seconds = (0..RUNS).map(time).fold(f64::INFINITY, f64::min);
    println!("{name:<28}{:>7.1} {unit}", amount as f64 / seconds / 1e9);
}

fn gemm(kernels: Kernels) {
    for (name, inputs, outputs, epilogue) in [
        ("product 96x768x768", WIDTH, WIDTH, Epilogue::Store),
        ("product 96x768x3072, GELU", WIDTH, INNER, Epilogue::Gelu),
        ("product 96x3072x768, added", INNER, WIDTH, Epilogue::Accumulate),
    ] {
        let linear = Linear::new(kernels, &views(&random(outputs, inputs)), &vec![0.0; outputs]);
        let rows = QuantizedRows::new(kernels, &views(&random(BLOCK_ROWS, inputs)));
        let mut out = random(BLOCK_ROWS, outputs);
        report(name, 2 * BLOCK_ROWS * inputs * outputs, "GOP/s", |_| {
            linear.apply(&rows, 0, epilogue, &mut views_mut(&mut out));
        });
    }
    let weights = random(INNER, WIDTH);
    let copy = |_| Linear::new(kernels, &views(&weights), &[0.0; INNER]);
    let layers: Vec<_> = (0..COLD_BYTES / (INNER * WIDTH)).map(copy).collect();
    let rows = QuantizedRows::new(kernels, &views(&weights[..DECODE_ROWS]));
    let mut out = random(DECODE_ROWS, INNER);
    report("product 8x768x3072, cold", INNER * WIDTH, "GB/s", |run| {
        layers[run % layers.len()].apply(&rows, 0, Epilogue::Store, &mut views_mut(&mut out));
    });
}

fn quantization(kernels: Kernels) {
    for width in [HEAD, WIDTH] {
        let rows = random(BLOCK_ROWS, width);
        let rows = views(&rows);
        report(&format!("quantising 96x{width}"), BLOCK_ROWS * width, "G values/s", |_| {
            black_box(QuantizedRows::new(kernels, &rows));
        });
    }
}

fn attention(kernels: Kernels) {
    const HEADS: usize = 12;
    let (frames, mut out) = (random(FRAMES, HEAD), random(BLOCK_ROWS, HEAD));
    let (frames, bytes) = (views(&frames), 2 * FRAMES * HEAD);
    let copy = |_| QuantizedKvCache::new(kernels, &frames, &frames, BufferLifetime::Sequence);
    let heads: Vec<_> = (0..COLD_BYTES / bytes).map(copy).collect();
    report("attention 96x1500", 2 * BLOCK_ROWS * bytes, "GOP/s", |_| {
        heads[0].attend(&frames[..BLOCK_ROWS], &mut views_mut(&mut out));
    });
    report("attention 1x1500, cold", HEADS * bytes, "GB/s", |run| {
        for head in run * HEADS..(run + 1) * HEADS {
            heads[head % heads.len()].attend(&frames[..1], &mut [&mut out[0]]);
        }
    });
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let name = std::env::args().nth(1);
    let kernels = name.map_or(Ok(Kernels::fastest()), |name| Kernels::named(&name))?;
    println!("{}", kernels.name());
    gemm(kernels);
    quantization(kernels);
    attention(kernels);
    Ok(())
}
