//! Sessions with the same tools and system prompt hold one copy of them in memory.

use std::collections::VecDeque;
use std::sync::Mutex;

use clauded_model::Prefix;

use crate::locks::lock;

/// Sessions that start together mostly have the same few.
const REMEMBERED: usize = 8;

/// The newest first.
#[derive(Default)]
pub(crate) struct Prefixes(Mutex<VecDeque<Prefix>>);

impl Prefixes {
    pub(crate) fn shared(&self, prefix: Prefix) -> Prefix {
        let mut recent = lock(&self.0);
        if let Some(known) = recent.iter().find(|known| **known == prefix) {
            return known.clone();
        }
        recent.truncate(REMEMBERED - 1);
        recent.push_front(prefix.clone());
        prefix
    }
}
