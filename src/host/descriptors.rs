//! The one budget of file descriptors. The server's own files and its peers come first. Each kind of
//! caller then gets a share, which no other kind can take, and clients get the rest.

use rustix::process::Resource;

use super::requirements::{RAISE_FILES, raise};
use crate::spare_descriptors::SPARES;

/// The log, snapshots, locks, listeners and the helper threads' pollers.
const BASE: usize = 48 + SPARES;
const PER_SHARD: usize = 12;
const PER_MEMBER: usize = 4;
/// A peer's handshake keeps a second descriptor, by which another thread can end the handshake.
const PER_PEER_CALLER: usize = 2;
const MIN_SHARE: usize = 4;

/// What a server will open.
#[derive(Clone, Copy, Debug, Default)]
pub struct DescriptorNeeds {
    pub shards: usize,
    pub members: usize,
    pub peer_ports: usize,
    pub http_ports: usize,
}

/// How many connections of each kind there are descriptors for.
#[derive(Clone, Copy, Debug)]
pub struct DescriptorBudget {
    /// With a session, on all client ports together.
    pub clients: usize,
    /// More on the client ports, for four-letter words and for callers that have yet to speak.
    pub words: usize,
    /// On each HTTP port.
    pub http: usize,
    pub control: usize,
    /// On each peer port, callers that have yet to say who they are.
    pub peer_callers: usize,
}

/// How many of these connections may be reading a long answer. The others are for probes.
pub fn long_readers(connections: usize) -> usize {
    connections * 3 / 4
}

/// A caller that downloads a snapshot has its file open too, and counts as two long readers.
fn with_downloads(connections: usize) -> usize {
    connections + long_readers(connections) / 2
}

impl DescriptorBudget {
    /// The error says what is short, and what to do.
    pub fn divide(limit: usize, needs: DescriptorNeeds) -> Result<Self, String> {
        let own = BASE + PER_SHARD * needs.shards + PER_MEMBER * needs.members;
        let share = |part: usize, most: usize| (limit.saturating_sub(own) / part).clamp(MIN_SHARE, most);
        let words = share(24, 1024);
        let http = share(32, 512);
        let control = share(64, 128);
        let peer_callers = needs.members + share(256, 64);
        let taken = own
            + words
            + with_downloads(http) * needs.http_ports
            + with_downloads(control)
            + PER_PEER_CALLER * peer_callers * needs.peer_ports;
        match limit.saturating_sub(taken) {
            0 => Err(format!(
                "the limit on open files is {limit}; {} shard(s) and the ports need {taken}, and one more for each client; {RAISE_FILES}",
                needs.shards
            )),
            clients => Ok(Self { clients, words, http, control, peer_callers }),
        }
    }
}

/// Raises the soft limit to the hard one. Returns the limit now in force.
pub fn raise_limit() -> usize {
    raise(Resource::Nofile) as usize
}

#[cfg(test)]
mod tests {
    use super::*;

    const MEMBER: DescriptorNeeds = DescriptorNeeds { shards: 3, members: 3, peer_ports: 2, http_ports: 2 };

    #[test]
    fn clients_get_most_of_an_ordinary_limit_and_every_kind_keeps_room_for_a_probe() {
        assert!(DescriptorBudget::divide(1024, MEMBER).unwrap().clients > 700);
        for limit in [160, 256, 1024, 65_536, usize::MAX] {
            let budget = DescriptorBudget::divide(limit, MEMBER).unwrap();
            for connections in [budget.words, budget.http, budget.control] {
                assert!((2..connections).contains(&long_readers(connections)));
            }
        }
    }

    #[test]
    fn a_limit_with_no_room_for_a_client_is_refused_with_the_remedy() {
        assert!(DescriptorBudget::divide(100, MEMBER).unwrap_err().contains("LimitNOFILE"));
    }
}
