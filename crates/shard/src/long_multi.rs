//! A long multi stays in its connection's input until it has been checked, a slice in each turn.

use proto::write::Write;
use proto::{DecodeError, OpCode, Reader};
use state::acl::{AclPolicy, Identities};
use state::prep::{longest_part, longest_txn};

use crate::limits::LARGE_FRAME;

/// Parts and ACL entries together.
pub const SLICE_ITEMS: usize = 1024;

pub struct MultiCheck {
    checked_len: usize,
    /// The longest txn that the checked parts can make.
    pub txn_len: Result<usize, DecodeError>,
    is_done: bool,
}

impl MultiCheck {
    #[inline]
    pub fn is_needed_for(opcode: OpCode, body: &[u8]) -> bool {
        opcode == OpCode::Multi && body.len() > LARGE_FRAME
    }

    pub fn new(policy: &AclPolicy, who: &Identities) -> Self {
        Self {
            checked_len: 0,
            txn_len: Ok(longest_txn(&Write::Multi(Vec::new()), policy, who)),
            is_done: false,
        }
    }

    /// Shows each part once. Returns whether the check has ended.
    pub fn advance(
        &mut self,
        body: &[u8],
        policy: &AclPolicy,
        who: &Identities,
        mut show: impl FnMut(&Write<'_>),
    ) -> bool {
        let input = &mut Reader::new(&body[self.checked_len..]);
        let mut items = 0;
        while let (false, Ok(txn_len)) = (self.is_done, &mut self.txn_len) {
            if items >= SLICE_ITEMS {
                self.checked_len = body.len() - input.rest().len();
                return false;
            }
            match Write::decode_part(input) {
                Ok(Some(part)) => {
                    *txn_len += longest_part(&part, policy, who);
                    items += 1 + if let Write::Create(create) = &part { create.acl.len() } else { 0 };
                    show(&part);
                }
                Ok(None) => self.is_done = true,
                Err(error) => self.txn_len = Err(error),
            }
        }
        true
    }
}
