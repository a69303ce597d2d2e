//! The part of an LSTM's step that follows its products.

use crate::math::{sigmoid, tanh};
use crate::simd::{LANES, vectorized};

vectorized! {
    /// Advances `cell` and `hidden`. `gates` holds all of the input gates' sums, then the forget
    /// gates', the candidates' and the output gates'.
    pub fn lstm_step<V>(gates: &[f32], cell: &mut [f32], hidden: &mut [f32]) {
        let width = cell.len();
        assert!(hidden.len() == width && gates.len() == 4 * width);
        for start in (0..width).step_by(LANES) {
            let input = sigmoid(V::load_at(gates, start));
            let forget = sigmoid(V::load_at(gates, width + start));
            let candidate = tanh(V::load_at(gates, 2 * width + start));
            let output = sigmoid(V::load_at(gates, 3 * width + start));
            let kept = forget.mul_add(V::load_at(cell, start), input * candidate);
            kept.store_at(cell, start);
            (output * tanh(kept)).store_at(hidden, start);
        }
    }
}
