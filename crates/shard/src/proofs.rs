//! Proofs of leadership, for linearizable reads. A read needs one that was asked for after the read arrived.

use std::mem;

use state::messages::{ConnId, ProofNumber};

#[derive(Default)]
pub struct Proofs {
    asked: ProofNumber,
    /// A proof serves for all earlier ones too.
    given: ProofNumber,
    is_wanted: bool,
    waiting: Vec<(ConnId, ProofNumber)>,
}

impl Proofs {
    /// What bytes that arrive now need.
    pub fn next(&self) -> ProofNumber {
        self.asked + 1
    }

    #[inline]
    pub fn is_given(&self, number: ProofNumber) -> bool {
        number <= self.given
    }

    pub fn wait(&mut self, conn: ConnId, number: ProofNumber) {
        self.is_wanted |= number > self.asked;
        self.waiting.push((conn, number));
    }

    /// The proof to ask for now, which serves all who have begun to wait since the last.
    #[inline]
    pub fn ask(&mut self) -> Option<ProofNumber> {
        mem::take(&mut self.is_wanted).then(|| {
            self.asked += 1;
            self.asked
        })
    }

    /// What was asked of an earlier leader is never answered.
    pub fn ask_again(&mut self) {
        self.is_wanted |= self.given < self.asked;
    }

    /// Returns the connections that may go on.
    pub fn on_given(&mut self, number: ProofNumber) -> Vec<ConnId> {
        self.given = self.given.max(number);
        self.waiting.extract_if(.., |&mut (_, needed)| needed <= number).map(|(conn, _)| conn).collect()
    }
}
