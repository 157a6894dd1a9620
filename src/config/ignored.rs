//! Warnings for the keys that no setting has read. Their values may be secrets, and are never shown.

use super::source::ConfigSource;

/// Beginnings of keys that tune ZooKeeper's own threads, queues and caches.
const JVM_TUNING: &[&str] = &[
    "audit.impl.class",
    "bitHashCacheSize",
    "commitProcessor.",
    "fips-mode",
    "flushDelay",
    "follower.",
    "forward_learner_requests_to_commit_processor_disabled",
    "intBufferStartingSizeBytes",
    "java.",
    "com.sun.",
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
    "metricsProvider.maxQueueSize",
    "metricsProvider.numWorkerThreads",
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
    "watchManagerName",
    "watcherClean",
];

/// Beginnings of keys whose feature is absent, and harmless to run without.
const ABSENT: &[(&str, &str)] = &[
    ("quorum.auth.", "quorum.auth.enableSasl is not set, or there is no ensemble"),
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
    for key in source.file.keys() {
        let reason = match key.strip_prefix("zookeeper.") {
            Some(_) => "ZooKeeper does too; in the file, leave out \"zookeeper.\"",
            None => reason(key).unwrap_or("it is not a known key"),
        };
        source.warnings.push(format!("ignoring {key:?}: {reason}"));
    }
    for name in source.flags.keys() {
        let reason = reason(name.strip_prefix("zookeeper.").unwrap_or(name));
        let reason = reason.unwrap_or("it is not a known flag; some keys work only in the file");
        source.warnings.push(format!("ignoring the flag {name:?}: {reason}"));
    }
    source.warnings
}

fn reason(key: &str) -> Option<&'static str> {
    if JVM_TUNING.iter().any(|prefix| key.starts_with(prefix)) {
        return Some("it only tunes the Java server");
    }
    let absent = ABSENT.iter().find(|(prefix, _)| key.starts_with(prefix));
    absent.map(|(_, reason)| *reason)
}
