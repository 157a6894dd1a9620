//! How much a shard's connections have buffered, against how much they may. The totals are always
//! the sum of the connections' charges.

/// Once connections have been shed, buffers must grow by this before all are looked at again.
const SHED_STEP: usize = 1 << 20;

#[derive(Clone, Copy, Default)]
pub struct BufferedBytes {
    pub own: usize,
    /// Queued values that the tree, or other connections, may hold as well.
    pub shared: usize,
}

impl BufferedBytes {
    pub fn total(self) -> usize {
        self.own + self.shared
    }
}

/// What a [`MemoryBudget`] counts for one connection.
#[derive(Default)]
pub struct Charge(BufferedBytes);

impl Charge {
    pub fn bytes(&self) -> BufferedBytes {
        self.0
    }
}

pub struct MemoryBudget {
    limit: usize,
    buffered: BufferedBytes,
    /// Past this many own bytes, connections are dropped without waiting for them to stall.
    shed_above: usize,
    /// Granted to large frames, from their first bytes until they are answered.
    reserved: usize,
}

impl MemoryBudget {
    pub fn new(limit: usize) -> Self {
        Self { limit, buffered: BufferedBytes::default(), shed_above: 2 * limit, reserved: 0 }
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    pub fn buffered(&self) -> BufferedBytes {
        self.buffered
    }

    pub fn is_exceeded(&self) -> bool {
        self.buffered.total() > self.limit
    }

    #[inline]
    pub fn update(&mut self, charge: &mut Charge, bytes: BufferedBytes) {
        let old = std::mem::replace(&mut charge.0, bytes);
        self.buffered.own = self.buffered.own - old.own + bytes.own;
        self.buffered.shared = self.buffered.shared - old.shared + bytes.shared;
    }

    #[cfg(test)]
    pub fn reserved(&self) -> usize {
        self.reserved
    }

    pub fn can_reserve(&self) -> bool {
        self.reserved < self.limit / 2
    }

    pub fn reserve(&mut self, len: usize) {
        self.reserved += len;
    }

    pub fn release(&mut self, len: usize) {
        self.reserved -= len;
    }

    /// What own bytes are brought down to when they cannot wait for a review.
    pub fn hard_limit(&self) -> usize {
        2 * self.limit
    }

    #[inline]
    pub fn must_shed(&self) -> bool {
        self.buffered.own > self.shed_above
    }

    pub fn on_shed(&mut self) {
        self.shed_above = self.hard_limit().max(self.buffered.own + SHED_STEP);
    }

    pub fn reset_shedding(&mut self) {
        self.shed_above = self.hard_limit();
    }
}
