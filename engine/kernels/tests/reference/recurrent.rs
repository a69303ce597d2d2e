use fastrand::Rng;
use stenofarm_kernels::{FloatLinear, Kernels, lstm_step};

use crate::{assert_close, dot, random_row, random_rows, views, views_mut};

#[test]
fn float_products_are_added_with_the_same_bits_in_any_batch() {
    let rng = &mut Rng::with_seed(1);
    let weights = random_rows(rng, 128, 45);
    for kernels in Kernels::available() {
        let linear = FloatLinear::new(kernels, &views(&weights));
        for (height, first, width) in [(2, 0, 45), (7, 15, 30), (9, 0, 30), (10, 7, 1), (11, 3, 9)]
        {
            let (rows, before) = (random_rows(rng, height, width), random_rows(rng, height, 128));
            let mut out = before.clone();
            linear.accumulate(&views(&rows), first, &mut views_mut(&mut out));
            for ((row, mut alone), out) in rows.iter().zip(before).zip(out) {
                let sums = weights.iter().zip(&alone);
                let expected: Vec<_> =
                    sums.map(|(weights, &x)| dot(row, &weights[first..]) + f64::from(x)).collect();
                assert_close(&out, &expected, 1e-5, (kernels, height));
                linear.accumulate(&[row], first, &mut [&mut alone]);
                assert_eq!(alone, out);
            }
        }
    }
}

#[test]
fn an_lstm_steps_with_open_shut_and_saturated_gates() {
    let rng = &mut Rng::with_seed(2);
    let width = 37;
    for kernels in Kernels::available() {
        for scale in [0.1, 5.0, 1000.0] {
            let gates: Vec<_> = random_row(rng, 4 * width).iter().map(|x| x * scale).collect();
            let (mut cell, mut hidden) = (random_row(rng, width), vec![0.0; width]);
            let sum = |gate: usize, i: usize| f64::from(gates[gate * width + i]);
            let open = |gate, i| 1.0 / (1.0 + (-sum(gate, i)).exp());
            let kept: Vec<_> = (0..width)
                .map(|i| open(1, i) * f64::from(cell[i]) + open(0, i) * sum(2, i).tanh())
                .collect();
            let shown: Vec<_> = (0..width).map(|i| open(3, i) * kept[i].tanh()).collect();
            lstm_step(kernels, &gates, &mut cell, &mut hidden);
            assert_close(&cell, &kept, 1e-6, (kernels, scale));
            assert_close(&hidden, &shown, 1e-6, (kernels, scale));
        }
    }
}
