//! How this member reaches its peers, and is reached.

use std::sync::Arc;
use std::time::Duration;

use proto::membership::Member;

use crate::security::sasl::QuorumAuth;
use crate::security::tls::{TlsContext, TlsListenerConfig};

#[derive(Clone, Debug)]
pub struct Network {
    pub own: Member,
    pub observer_master_port: Option<u16>,
    /// `quorumListenOnAllIPs`
    pub listen_on_all_ips: bool,
    /// How long a port that is taken is tried, before that ends the process.
    pub port_timeout: Duration,
    pub connect_timeout: Duration,
    /// How long sent bytes may go unacknowledged. Without it a link would sleep through TCP's
    /// ever longer retransmission gaps after a partition has healed.
    pub delivery_timeout: Duration,
    pub keep_alive: bool,
    pub from_peers: Option<TlsListenerConfig>,
    pub to_peers: Option<Arc<TlsContext>>,
    pub sasl: Option<Arc<QuorumAuth>>,
    /// Callers of one port that have yet to say who they are, each on a thread.
    pub max_callers: usize,
}
