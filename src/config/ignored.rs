//! Warnings for the keys that no setting has read. Their values may be secrets, and are never shown.

use super::source::{ConfigSource, KeyKind};

/// Beginnings of keys that tune ZooKeeper's own threads, queues and caches.
const JVM_TUNING: &[&str] = &[
    "admin.httpVersion",
    "audit.impl.class",
    "bitHashCacheSize",
    "commitProcessor.",
    "file.encoding",
    "fips-mode",
    "flushDelay",
    "follower.",
    "forward_learner_requests_to_commit_processor_disabled",
    "intBufferStartingSizeBytes",
    "java.",
    "javax.",
    "jdk.",
    "com.sun.",
    "sun.",
    "io.netty.",
    "networkaddress.",
    "jmx.",
    "jvm.",
    "leader.",
    "learner.",
    "log.",
    "log4j",
    "logback",
    "maxBatchSize",
    "maxGetChildrenResponseCacheSize",
    "maxInProcessingDeadWatchers",
    "maxResponseCacheSize",
    "maxWriteQueuePollTime",
    "messageTracker.",
    "metricsProvider.exportJvmInfo",
    "metricsProvider.httpVersion",
    "metricsProvider.maxQueueSize",
    "metricsProvider.numWorkerThreads",
    "metricsProvider.prometheusMetricsSummaryRotateIntervalSeconds",
    "metricsProvider.workerShutdownTimeoutMs",
    "netty.",
    "nio.",
    "pathStats.",
    "quorum.cnxn.threads.size",
    "request_throttler.",
    "root.logger",
    "serverCnxnFactory",
    "ssl.handshakeDetectionTimeoutMillis",
    "ssl.quorum.handshakeDetectionTimeoutMillis",
    "ssl.quorum.sslProvider",
    "ssl.sslProvider",
    "test.allowDiscontinuousProposals",
    "user.",
    "watchManagerName",
    "watcherClean",
];

/// Beginnings of keys that ZooKeeper's client reads, and its server does not.
const CLIENT_ONLY: &[&str] = &[
    "client.secure",
    "clientCnxnSocket",
    "disableAutoWatchReset",
    "hostProvider.",
    "request.timeout",
    "sasl.client",
    "server.principal",
    "server.realm",
    "shuffleDnsResponse",
];

/// The keys under `ssl.`, `ssl.quorum.` and `metricsProvider.ssl.` are read only for a port with TLS.
const TLS_PREFIXES: [&str; 3] = ["ssl.quorum.", "ssl.", "metricsProvider.ssl."];

/// Beginnings of keys whose feature is absent, and harmless to run without.
const ABSENT: &[(&str, &str)] = &[
    ("quorum.auth.", "quorum.auth.enableSasl is not set, or there is no ensemble"),
    ("kinit", "the system's Kerberos library gets the tickets"),
    ("kerberos.minReLoginTimeMs", "the system's Kerberos library gets the tickets"),
    ("requireKerberosConfig", "a Kerberos login that cannot be set up always stops the start"),
    ("kerberos.canonicalizeHostNames", "the servers do not use Kerberos among themselves"),
    (
        "requireClientAuthScheme",
        "ZooKeeper has no such key either; to require SASL, set sessionRequireClientSASLAuth=true",
    ),
    ("jaasLoginRenew", "ZooKeeper has no such key either"),
    ("metricsProvider.ssl.", "no metricsProvider.httpsPort is open"),
    ("metricsProvider.http", "metricsProvider.className is not the Prometheus provider"),
    ("kerberos.", "no JAAS file has a Server section"),
    ("security.auth_to_local", "no JAAS file has a Server section"),
    ("superUser", "no JAAS file has a Server section"),
    ("allowSaslFailedClients", "no JAAS file has a Server section"),
    ("SASLAuthenticationProvider.", "no JAAS file has a Server section"),
    ("ssl.quorum.", "neither the admin server nor a port between servers has TLS"),
    ("sslQuorum", "no port between servers has TLS"),
    ("ssl.", "no client port has TLS"),
    ("client.certReload", "no client port has TLS"),
    ("connectToLearnerMasterLimit", "initLimit covers connecting to a leader"),
    ("syncEnabled", "observers always write logs and snapshots"),
    ("observer.syncEnabled", "observers always write logs and snapshots"),
    ("multiAddress.reachability", "a member's addresses are tried in turn"),
    ("connection_throttle_", "each handshake takes one token, and none is dropped at random"),
    ("request_stale_connection_check", "a request that waits is always dropped with its connection"),
    ("snapshotSizeFactor", "a member is caught up from memory or the logs, or else by a snapshot"),
    ("forceSnapshotSync", "a member is caught up from memory or the logs, or else by a snapshot"),
    ("quorumCnxnTimeoutMs", "initLimit and syncLimit cover the links between servers"),
    ("fastleader.", "it only tunes the Java server's election"),
    ("leaderConnectDelayDuringRetryMs", "it only tunes the Java server's election"),
    ("observer.election.", "it only tunes the Java server's election"),
    ("observer.reconnectDelayMs", "it only tunes the Java server's election"),
    ("observerMaster.sizeLimit", "a follower keeps as much for observers as a leader does"),
];

/// Returns all of the source's warnings.
pub(super) fn finish(mut source: ConfigSource) -> Vec<String> {
    let mut warnings = std::mem::take(&mut source.warnings);
    for key in source.file.keys() {
        let reason = match key.strip_prefix("zookeeper.") {
            Some(_) => "ZooKeeper does too; in the file, leave out \"zookeeper.\"".into(),
            None => reason(&source, key).unwrap_or("it is not a known key".into()),
        };
        warnings.push(format!("ignoring {key:?}: {reason}"));
    }
    for name in source.flags.keys() {
        let key = name.strip_prefix("zookeeper.").unwrap_or(name);
        let reason = match source.asked.get(key) {
            Some(KeyKind::InFile) => format!("ZooKeeper does too; put {key} in the file"),
            Some(KeyKind::Property) => format!("ZooKeeper does too; give it as -Dzookeeper.{key}=…"),
            Some(KeyKind::Flag | KeyKind::Ours) => format!("give it as -D{key}=…"),
            None => reason(&source, key).unwrap_or("it is not a known flag".into()),
        };
        warnings.push(format!("ignoring the flag {name:?}: {reason}"));
    }
    warnings
}

fn reason(source: &ConfigSource, key: &str) -> Option<String> {
    let is_under = |prefixes: &[&str]| prefixes.iter().any(|prefix| key.starts_with(prefix));
    if let Some(known) = source.asked.keys().find(|known| known.eq_ignore_ascii_case(key)) {
        return Some(format!("keys are case-sensitive, as in ZooKeeper; write {known}"));
    } else if is_under(JVM_TUNING) {
        return Some("it only tunes the Java server".into());
    } else if is_under(CLIENT_ONLY) {
        return Some("it is a setting of ZooKeeper's client".into());
    } else if key == "ssl.quorum.authProvider" {
        return Some("ZooKeeper does too".into());
    }
    let tls_prefix = TLS_PREFIXES.into_iter().find(|prefix| key.starts_with(prefix));
    if tls_prefix.is_some_and(|prefix| source.asked.contains_key(&format!("{prefix}keyStore.location"))) {
        return None;
    }
    let absent = ABSENT.iter().find(|(prefix, _)| key.starts_with(prefix));
    absent.map(|(_, reason)| (*reason).into())
}
