//! What any family that generates can be asked, about its own kind of clip.

use crate::{GenerationRules, Token};

pub struct ScoreRequest<Clip> {
    pub clip: Clip,
    pub prompt: Vec<Token>,
    pub candidates: Vec<Token>,
}

pub struct GenerateRequest<Clip> {
    pub clip: Clip,
    pub prompt: Vec<Token>,
    pub rules: GenerationRules,
}
