//! Where each of the two published layouts keeps the parts of the network.

use crate::checkpoint::Checkpoint;

/// Names from the root of a checkpoint.
pub(super) struct Layout {
    pub encoder: &'static str,
    pub projector: [&'static str; 2],
    pub decoder: &'static str,
    pub vocabulary_head: &'static str,
    pub class_head: &'static str,
}

const ORIGINAL: Layout = Layout {
    encoder: "thinker.audio_tower",
    projector: ["thinker.audio_tower.proj1", "thinker.audio_tower.proj2"],
    decoder: "thinker.model",
    vocabulary_head: "thinker.lm_head",
    class_head: "thinker.lm_head",
};

const TRANSFORMERS: Layout = Layout {
    encoder: "model.audio_tower",
    projector: ["model.multi_modal_projector.linear_1", "model.multi_modal_projector.linear_2"],
    decoder: "model.language_model",
    vocabulary_head: "lm_head",
    class_head: "score",
};

impl Layout {
    pub fn of(checkpoint: &Checkpoint) -> &'static Self {
        if checkpoint.has_prefix("thinker.") { &ORIGINAL } else { &TRANSFORMERS }
    }
}
