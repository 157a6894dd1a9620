//! Hierarchical quorums: a weighted majority in most groups.

use std::collections::{BTreeMap, BTreeSet};

use super::MembershipError;
use crate::ServerId;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Hierarchy {
    pub groups: BTreeMap<i64, BTreeSet<ServerId>>,
    pub weights: BTreeMap<ServerId, u32>,
}

impl Hierarchy {
    pub fn add_to_group(&mut self, group: i64, id: ServerId) -> Result<(), MembershipError> {
        if self.is_grouped(id) {
            return Err(MembershipError::InSeveralGroups(id));
        }
        self.groups.entry(group).or_default().insert(id);
        Ok(())
    }

    /// Gives voters their default weight, and checks that groups and members fit together.
    pub fn finish(&mut self, voters: impl Iterator<Item = ServerId>) -> Result<(), MembershipError> {
        for id in voters {
            if !self.is_grouped(id) {
                return Err(MembershipError::InNoGroup(id));
            }
            self.weights.entry(id).or_insert(1);
        }
        let mut grouped = self.groups.values().flatten();
        match grouped.find(|id| !self.weights.contains_key(id)) {
            Some(&id) => Err(MembershipError::GroupedNonVoter(id)),
            None => Ok(()),
        }
    }

    pub fn weight(&self, id: ServerId) -> u64 {
        self.weights.get(&id).map_or(0, |&weight| weight.into())
    }

    /// Groups without weight do not count.
    pub fn is_quorum(&self, has: impl Fn(ServerId) -> bool) -> bool {
        let (mut counted, mut won) = (0, 0);
        for group in self.groups.values() {
            let (mut total, mut present) = (0, 0);
            for &id in group {
                let weight = self.weight(id);
                total += weight;
                present += if has(id) { weight } else { 0 };
            }
            counted += usize::from(total > 0);
            won += usize::from(present > total / 2);
        }
        won > counted / 2
    }

    fn is_grouped(&self, id: ServerId) -> bool {
        self.groups.values().any(|group| group.contains(&id))
    }
}
