//! What a four-letter word is answered from while the server is serving.

use crate::admin::monitor::{Monitor, Overview};

pub(super) struct WordContext<'a> {
    pub monitor: &'a Monitor,
    pub overview: Overview,
    /// The listener on which the word came.
    pub listener: usize,
}
