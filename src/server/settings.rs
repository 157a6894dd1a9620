//! Builds the settings of the sequencer, the replica, Zab and the admin server from the configuration.

use std::sync::Arc;
use std::time::Duration;

use proto::release::EXTRA_BYTES_OF_3_4;
use replica::{LocalSessions, Reaper};
use state::prep;
use state::session::PasswordSettings;
use zab::SaveMembers;

use super::budgets::Budgets;
use super::client_ports::ClientPortsHandle;
use super::systemd;
use crate::admin;
use crate::config::{Config, EnsembleConfig};
use crate::host::cpu_layout::CpuLayout;
use crate::host::descriptors::DescriptorBudget;
use crate::runtime::sequencer_io;
use crate::runtime::sequencer_io::{MembersWriter, Network};

pub fn sequencer(
    config: &Config,
    layout: &CpuLayout,
    budgets: Budgets,
    client_ports: &ClientPortsHandle,
    descriptors: DescriptorBudget,
) -> sequencer_io::Settings {
    let peers = |ensemble: &EnsembleConfig| {
        (network(config, ensemble, descriptors.peer_callers), members_writer(config, ensemble, client_ports))
    };
    sequencer_io::Settings {
        replica: replica(config, layout.shards.len(), budgets),
        ensemble: config.ensemble.as_ref().map(peers),
        purge_interval: config.purge_interval,
        core: layout.sequencer,
        spin: config.spin,
        commit_spin: layout.commit_spin,
        slow_flush: config.monitoring.slow_flush,
    }
}

fn network(config: &Config, ensemble: &EnsembleConfig, max_callers: usize) -> Network {
    let replication = &config.replication;
    let own = ensemble.membership.member(ensemble.id);
    Network {
        own: own.expect("a configuration without this server is refused").clone(),
        observer_master_port: replication.observer_master_port,
        listen_on_all_ips: replication.listen_on_all_ips,
        port_timeout: replication.peer_port_timeout,
        connect_timeout: Duration::from_millis(replication.election_connect_timeout.0),
        delivery_timeout: Duration::from_millis(replication.in_millis(replication.sync_limit).0),
        keep_alive: replication.peer_keep_alive,
        from_peers: config.tls.from_peers.clone(),
        to_peers: config.tls.to_peers.clone(),
        sasl: config.sasl.peers.clone(),
        max_callers,
    }
}

fn members_writer(
    config: &Config,
    ensemble: &EnsembleConfig,
    client_ports: &ClientPortsHandle,
) -> MembersWriter {
    let id = ensemble.id;
    let files = ensemble.files.clone();
    let client_ports = client_ports.clone();
    let sasl = config.sasl.peers.clone();
    Box::new(move |save| match save {
        SaveMembers::Proposed(membership) => files.write_next(membership),
        SaveMembers::Committed(membership) => {
            if let Some(own) = membership.member(id) {
                client_ports.move_to(own);
            }
            systemd::report_membership(id, membership);
            sasl.iter().for_each(|sasl| sasl.admit(membership));
            files.commit(membership)
        }
    })
}

fn replica(config: &Config, shards: usize, budgets: Budgets) -> replica::Settings {
    let mut new_secret = [0; _];
    getrandom::fill(&mut new_secret).expect("Linux gives random bytes");
    let replication = &config.replication;
    replica::Settings {
        tick: replication.tick,
        shards,
        txn_limit_of_3_4: config.txn_limit.min(config.clients.max_frame + EXTRA_BYTES_OF_3_4),
        prep: prep::PrepConfig {
            policy: Arc::new(config.policy.clone()),
            enforce_quota: replication.enforce_quota,
            reconfig_enabled: replication.reconfig_enabled,
            list_closed_ephemerals: replication.close_session_txn,
            txn_limit: config.txn_limit,
        },
        digest_enabled: config.storage.digest_enabled,
        passwords: PasswordSettings { configured: config.session_secret.clone(), new_secret },
        slice_len: replica::SLICE_LEN,
        quick_quota_count: replica::QUICK_QUOTA_COUNT,
        is_audited: config.monitoring.logs.has_audit,
        local_sessions: match (replication.local_sessions, replication.local_sessions_upgrade) {
            (false, _) => LocalSessions::Off,
            (true, false) => LocalSessions::On,
            (true, true) => LocalSessions::Upgrading,
        },
        reaper: Reaper {
            interval: replication.reap_interval,
            per_minute: replication.reaps_per_minute,
            never_used_after_ms: replication.never_used_limit.map(|limit| limit.0 as i64),
        },
        ensemble: config.ensemble.as_ref().map(|ensemble| zab(config, ensemble, budgets)),
    }
}

fn zab(config: &Config, ensemble: &EnsembleConfig, budgets: Budgets) -> zab::Settings {
    let log_budget = budgets.recent_log(config.txn_limit);
    let replication = &config.replication;
    zab::Settings {
        id: ensemble.id,
        members: ensemble.membership.clone(),
        next_members: ensemble.proposed.clone(),
        init_limit: replication.in_millis(replication.init_limit),
        sync_limit: replication.in_millis(replication.sync_limit),
        leader_timeout: replication.leader_timeout,
        standalone_enabled: replication.standalone_enabled,
        multi_address_enabled: ensemble.multi_address_enabled,
        observer_master_port: replication.observer_master_port,
        read_only_enabled: replication.read_only_mode,
        leader_serves: replication.leader_serves,
        recent_txns: config.storage.recent_txns,
        log_budget,
        log_diff_bytes: log_budget.diff_bytes..=log_budget.lag_bytes,
        initial_counter: config.storage.initial_counter,
        seed: config.storage.seed,
    }
}

pub fn admin(
    config: &Config,
    client_ports: &ClientPortsHandle,
    admin_port: Option<admin::AdminPort>,
) -> admin::Settings {
    let clients = &config.clients;
    let replication = &config.replication;
    admin::Settings {
        live: Arc::new(admin::LiveSettings::new(&config.whitelist, clients, config.purge_interval).into()),
        client_address: client_ports.plain.clone(),
        secure_address: client_ports.secure.clone(),
        admin_port,
        process: fastrand::u64(..),
        requires_login: !clients.required_auth_schemes.is_empty(),
        listen_backlog: config.listen_backlog.unwrap_or(-1),
        data_dir: config.storage.data_dir.clone(),
        log_dir: config.storage.log_dir.clone(),
        snapshot_format: config.storage.snapshot_format(),
        tick_ms: replication.tick.0,
        sessionless_timeout: clients.sessionless_timeout,
        local_sessions: replication.local_sessions,
        reconfig_enabled: replication.reconfig_enabled,
        enforce_quota: replication.enforce_quota,
        id: config.id(),
        ensemble: config.ensemble.as_ref().map(|_| admin::EnsembleLimits {
            init_limit: replication.init_limit,
            sync_limit: replication.sync_limit,
        }),
        http: config.monitoring.http.clone(),
        has_prometheus_provider: !config.monitoring.prometheus_ports.is_empty(),
        policy: config.policy.clone(),
        tls: config.tls.clone(),
        file_keys: config.shown_keys.clone(),
        properties: config.shown_properties.clone(),
    }
}
