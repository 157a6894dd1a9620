//! Who belongs to the ensemble, and which of them make a quorum.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use super::error::{MAX_MEMBERS, MembershipError};
use super::hierarchy::Hierarchy;
use super::member::Member;
use crate::write::Reconfig;
use crate::{ErrorCode, ServerId, Zxid};

/// Each vote carries the membership's text, and ZooKeeper reads no vote of over twice this.
const MAX_TEXT_BYTES: usize = 256 << 10;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Membership {
    /// The zxid of the reconfig that made it.
    pub version: Zxid,
    /// Sorted by id.
    members: Vec<Member>,
    /// `None` for simple majorities.
    hierarchy: Option<Hierarchy>,
}

impl Membership {
    /// Reads what `Display` writes: the text of `/zookeeper/config`, which peers exchange too.
    pub fn parse(text: &str) -> Result<Self, MembershipError> {
        let lines = text.lines().filter(|line| !line.trim().is_empty());
        Self::from_properties(lines.map(|line| line.split_once('=').unwrap_or((line, ""))))
    }

    /// Whether some members seem to run on one machine.
    pub fn shares_hosts(&self) -> bool {
        let mut hosts = BTreeSet::new();
        let mut addresses = self.members.iter().map(|member| &member.addresses[0].quorum);
        !addresses.all(|address| hosts.insert(if address.is_local() { "" } else { &address.host }))
    }

    /// Whether a key of zoo.cfg describes the membership.
    pub fn owns_key(key: &str) -> bool {
        key.starts_with("server.") || key.starts_with("group") || key.starts_with("weight")
    }

    /// Takes the keys that `owns_key` accepts, and `version`. Any other is an error.
    pub fn from_properties<'a>(
        properties: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Result<Self, MembershipError> {
        let mut members = BTreeMap::new();
        let mut hierarchy: Option<Hierarchy> = None;
        let mut version = Zxid::ZERO;
        let mut grouped = 0;
        for (key, value) in properties {
            let (key, value) = (key.trim(), value.trim());
            let bad = |expected| MembershipError::BadNumber {
                key: key.to_owned(),
                value: value.to_owned(),
                expected,
            };
            if key == "version" {
                version =
                    Zxid::from_hex(value).ok_or_else(|| bad("the version must be a zxid in hexadecimal"))?;
                continue;
            }
            if !Self::owns_key(key) {
                return Err(MembershipError::UnknownKey(key.to_owned()));
            }
            let number = key.split_once('.').and_then(|(_, id)| id.parse().ok());
            let number = number.ok_or_else(|| bad("the key must end in a dot and a number"))?;
            if key.starts_with("server.") {
                members.insert(number, Member::parse(ServerId(number), value)?);
            } else if key.starts_with("weight") {
                let weight = value.parse();
                let weight = weight.map_err(|_| bad("a weight must be a number, 0 or more"))?;
                let weights = &mut hierarchy.get_or_insert_default().weights;
                weights.insert(ServerId(number), weight);
            } else {
                for id in value.trim_end_matches(':').split(':') {
                    let id = id.trim().parse();
                    let id = id.map_err(|_| bad("a group is server ids with colons between"))?;
                    let hierarchy = hierarchy.get_or_insert_default();
                    hierarchy.add_to_group(number, ServerId(id))?;
                    grouped += 1;
                    check_size(grouped)?;
                }
            }
            check_size(members.len())?;
        }
        let members: Vec<Member> = members.into_values().collect();
        if let Some(hierarchy) = &mut hierarchy {
            hierarchy.finish(members.iter().filter(|m| m.is_voter()).map(|m| m.id))?;
        }
        Ok(Self { version, members, hierarchy })
    }

    /// Voters and observers, by id.
    pub fn members(&self) -> impl ExactSizeIterator<Item = &Member> + Clone {
        self.members.iter()
    }

    pub fn voters(&self) -> impl Iterator<Item = ServerId> + Clone {
        let voters = self.members().filter(|member| member.is_voter());
        voters.map(|member| member.id)
    }

    pub fn member(&self, id: ServerId) -> Option<&Member> {
        let index = self.members.binary_search_by_key(&id, |member| member.id);
        index.ok().map(|index| &self.members[index])
    }

    pub fn is_voter(&self, id: ServerId) -> bool {
        self.member(id).is_some_and(Member::is_voter)
    }

    /// Whether groups and weights take the place of simple majorities.
    pub fn has_groups(&self) -> bool {
        self.hierarchy.is_some()
    }

    /// Zero for all but voters. A voter without weight cannot be elected.
    pub fn weight(&self, id: ServerId) -> u64 {
        match &self.hierarchy {
            _ if !self.is_voter(id) => 0,
            Some(hierarchy) => hierarchy.weight(id),
            None => 1,
        }
    }

    /// Whether the voters for which `has` is true make a quorum. `has` is called for voters only.
    pub fn is_quorum(&self, has: impl Fn(ServerId) -> bool) -> bool {
        if let Some(hierarchy) = &self.hierarchy {
            return hierarchy.is_quorum(|id| self.is_voter(id) && has(id));
        }
        let (mut voters, mut present) = (0, 0);
        for id in self.voters() {
            voters += 1;
            present += usize::from(has(id));
        }
        present > voters / 2
    }

    /// Whether the two differ in their versions at most.
    pub fn has_same_members(&self, other: &Self) -> bool {
        self.members == other.members && self.hierarchy == other.hierarchy
    }

    /// Whether some member has several addresses, which needs `multiAddress.enabled`.
    pub fn uses_multi_address(&self) -> bool {
        self.members().any(|member| member.addresses.len() > 1)
    }

    /// The membership that a reconfig request asks for, or the code that refuses it.
    pub fn reconfigured(
        &self,
        request: &Reconfig<'_>,
        new_version: Zxid,
        standalone_enabled: bool,
        multi_address_enabled: bool,
    ) -> Result<Self, ErrorCode> {
        let mut next = match &request.new_members {
            Some(list) => Self::from_list(list)?,
            None => self.changed(request.leaving.as_deref(), request.joining.as_deref())?,
        };
        next.version = new_version;
        let fewest_voters = if standalone_enabled { 2 } else { 1 };
        if next.voters().count() < fewest_voters
            || next.uses_multi_address() && !multi_address_enabled
            || next.to_string().len() > MAX_TEXT_BYTES
        {
            return Err(ErrorCode::BadArguments);
        }
        Ok(next)
    }

    fn from_list(list: &str) -> Result<Self, ErrorCode> {
        let lines = list.replace(',', "\n");
        let properties = java_properties::read(lines.as_bytes()).or(Err(ErrorCode::BadArguments))?;
        let sorted: BTreeMap<&str, &str> = properties.iter().map(|(k, v)| (&**k, &**v)).collect();
        Self::from_properties(sorted).map_err(|error| match error {
            MembershipError::BadNumber { .. } => ErrorCode::MarshallingError,
            _ => ErrorCode::BadArguments,
        })
    }

    fn changed(&self, leaving: Option<&str>, joining: Option<&str>) -> Result<Self, ErrorCode> {
        if self.hierarchy.is_some() {
            return Err(ErrorCode::BadArguments);
        }
        let parse_id = |id: &str| id.parse().map(ServerId).or(Err(ErrorCode::MarshallingError));
        let mut members: BTreeMap<_, _> = self.members().map(|m| (m.id, m.clone())).collect();
        for id in fields(leaving.unwrap_or_default(), ',') {
            members.remove(&parse_id(id)?);
        }
        for (count, line) in fields(joining.unwrap_or_default(), ',').enumerate() {
            let [key, value] = fields(line, '=').collect::<Vec<_>>()[..] else {
                return Err(ErrorCode::BadArguments);
            };
            let id = parse_id(key.rsplit_once('.').map_or(key, |(_, id)| id))?;
            let joiner = Member::parse(id, value).or(Err(ErrorCode::BadArguments))?;
            members.remove(&id);
            if joiner.client.is_none() && joiner.secure_client.is_none()
                || count.max(members.len()) >= MAX_MEMBERS
                || members.values().any(|member| joiner.clashes_with(member))
            {
                return Err(ErrorCode::BadArguments);
            }
            members.insert(id, joiner);
        }
        Ok(Self { members: members.into_values().collect(), ..Self::default() })
    }
}

fn check_size(count: usize) -> Result<(), MembershipError> {
    if count > MAX_MEMBERS {
        return Err(MembershipError::TooLarge);
    }
    Ok(())
}

fn fields(text: &str, separator: char) -> impl Iterator<Item = &str> {
    let trimmed = text.split(separator).map(str::trim);
    trimmed.filter(|field| !field.is_empty())
}

/// ZooKeeper prints from hash maps keyed by id. This is their order, with ties in a bucket by id.
fn in_java_order<T>(items: impl Iterator<Item = (i64, T)>) -> Vec<(i64, T)> {
    let mut items: Vec<_> = items.collect();
    let buckets = (items.len() * 4).div_ceil(3).next_power_of_two().max(16);
    items.sort_by_key(|&(id, _)| {
        let hash = (id ^ (id >> 32)) as u32;
        ((hash ^ (hash >> 16)) as usize % buckets, id)
    });
    items
}

impl fmt::Display for Membership {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (id, member) in in_java_order(self.members().map(|member| (member.id.0, member))) {
            writeln!(f, "server.{id}={member}")?;
        }
        if let Some(Hierarchy { groups, weights }) = &self.hierarchy {
            let placed = groups.iter().flat_map(|(group, ids)| ids.iter().map(move |id| (id.0, *group)));
            let mut lists: BTreeMap<i64, Vec<String>> = BTreeMap::new();
            for (id, group) in in_java_order(placed) {
                lists.entry(group).or_default().push(id.to_string());
            }
            for (group, ids) in in_java_order(lists.into_iter()) {
                writeln!(f, "group.{group}={}", ids.join(":"))?;
            }
            for (id, weight) in in_java_order(weights.iter().map(|(id, weight)| (id.0, weight))) {
                writeln!(f, "weight.{id}={weight}")?;
            }
        }
        write!(f, "version={:x}", self.version.0)
    }
}
