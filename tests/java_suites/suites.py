"""The suites: their jars, their classes, and the part of each that `--quick` runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

COMMON_ARTIFACTS = [
    "org.junit.jupiter:junit-jupiter:5.10.2",
    "org.junit.platform:junit-platform-launcher:1.10.2",
    "org.slf4j:slf4j-api:1.7.36",
    "org.slf4j:slf4j-simple:1.7.36",
]
OTHER_LOGGERS = ["ch.qos.logback:*", "org.slf4j:slf4j-log4j12", "org.slf4j:slf4j-reload4j"]


@dataclass(frozen=True)
class Suite:
    name: str
    """Also the folder of its shims."""
    artifacts: Sequence[str]
    classes: Sequence[str]
    """Patterns for the classes of its test jars, without their packages."""
    quick: Sequence[str]
    """Patterns for `Class#method`. Only for tests that wait for events, not for a time."""
    flags: Sequence[str] = ()
    class_flags: Mapping[str, Sequence[str]] = field(default_factory=dict)


CURATOR = Suite(
    name="curator",
    artifacts=[
        "org.apache.zookeeper:zookeeper:3.9.5",
        "org.apache.curator:curator-test:5.9.0",
        *(
            f"org.apache.curator:curator-{module}:5.9.0{classifier}"
            for module in ("client", "framework", "recipes")
            for classifier in ("", ":tests")
        ),
        "com.fasterxml.jackson.dataformat:jackson-dataformat-yaml:2.18.1",
        "org.apache.commons:commons-math:2.2",
        "org.assertj:assertj-core:3.23.1",
        "org.awaitility:awaitility:4.1.1",
        "org.mockito:mockito-core:4.9.0",
    ],
    classes=["Test*", "*Test", "*Tests"],
    quick=[
        "BasicTests#testExpiredSession",
        "TestCreate#*",
        "TestCuratorCache#testUpdateWhenNotCachingData",
        "TestCuratorCache#testAfterInitialized",
        "TestDistributedAtomicLong#testCompareAndSet*",
        "TestInterProcessMutex#testReentrant*",
        "TestInterProcessMutex#testKilledSession",
        "TestPersistentWatcher#test*ClientClose",
        "TestReadOnly#*",
        "TestReconfiguration#testBasicGetConfig",
        "TestTransactionsNew#*",
        "TestWatchesBuilder#testPersistent*",
    ],
    flags=[
        f"--add-opens=java.base/java.{package}=ALL-UNNAMED"
        for package in ("lang", "net", "util", "util.concurrent")
    ],
)

ZOOKEEPER = Suite(
    name="zookeeper",
    artifacts=[
        "org.apache.zookeeper:zookeeper:3.9.5",
        "org.apache.zookeeper:zookeeper:3.9.5:tests",
        "commons-cli:commons-cli:1.5.0",
        "io.dropwizard.metrics:metrics-core:4.1.12.1",
        "jline:jline:2.14.6",
        "junit:junit:4.13.2",
        "org.apache.commons:commons-collections4:4.4",
        "org.bouncycastle:bcprov-jdk18on:1.78",
        "org.hamcrest:hamcrest:2.2",
        "org.mockito:mockito-core:4.9.0",
        "org.xerial.snappy:snappy-java:1.1.10.5",
    ],
    # Those that judge a standalone server through its client port.
    classes=[
        "ACLRootTest",
        "ACLTest",
        "AsyncOpsTest",
        "AuthSHA[23]Test",
        "AuthTest",
        "BufferSizeTest",
        "CheckTest",
        "Chroot*Test",
        "ClientHammerTest",
        "ClientRetryTest",
        "ClientSkipACLTest",
        "ClientTest",
        "CreateTest",
        "DigestAuthDisabledTest",
        "DisconnectedWatcherTest",
        "EnforceQuotaTest",
        "FourLetterWordsTest",
        "FourLetterWordsWhiteListTest",
        "GetAllChildrenNumberTest",
        "GetChildren2Test",
        "GetEphemeralsTest",
        "MaxCnxnsTest",
        "MultiAsyncTransactionTest",
        "MultiOperationTest",
        "NullDataTest",
        "Persistent*Watcher*Test",
        "RecoveryTest",
        "RemoveWatches*Test",
        "SaslAuth*Test",
        "SaslSuperUserTest",
        "ServerCnxnTest",
        "SessionInvalidationTest",
        "SessionTest",
        "SessionTimeoutTest",
        "StatTest",
        "SyncCallTest",
        "WatcherFuncTest",
        "WatcherTest",
        "ZKUtilTest",
        "ZooKeeperQuotaTest",
        "ZooKeeperTest",
    ],
    quick=[
        "ACLTest#*",
        "AsyncOpsTest#*",
        "AuthTest#*",
        "FourLetterWordsWhiteListTest#*",
        "GetEphemeralsTest#*",
        "MultiOperationTest#*",
        "PersistentRecursiveWatcherTest#*",
        "SaslSuperUserTest#*",
        "StatTest#*",
        "WatcherFuncTest#*",
        "ZooKeeperQuotaTest#testSetQuota*",
    ],
    flags=[
        "-Dzookeeper.serverCnxnFactory=ringkeeper.suites.ProcessCnxnFactory",
        "-Dzookeeper.DigestAuthenticationProvider.superDigest=super:D/InIHSb7yEEbrWz8b9l71RjZJU=",
    ],
    # These classes change the setting after their server has started.
    class_flags={
        "BufferSizeTest": ["-Djute.maxbuffer=100"],
        "SaslAuthDesignatedClientTest": ["-Dzookeeper.letAnySaslUserDoX=anyone"],
        "SaslSuperUserTest": ["-Dzookeeper.superUser.1=other_super"],
        "ZooKeeperQuotaTest": ["-Dzookeeper.enforceQuota=true"],
    },
)

KAFKA = Suite(
    name="kafka",
    artifacts=[
        "org.apache.kafka:kafka_2.13:3.9.1",
        "org.apache.kafka:kafka_2.13:3.9.1:test",
        "org.apache.kafka:kafka-clients:3.9.1:test",
        "org.apache.kafka:kafka-metadata:3.9.1:test",
        "org.apache.kafka:kafka-server-common:3.9.1:test",
        "org.mockito:mockito-core:4.9.0",
    ],
    classes=[
        "AdminZkClientTest",
        "KafkaZkClientTest",
        "Zk*MigrationClientTest",
        "ZooKeeperClientTest",
    ],
    quick=[
        "KafkaZkClientTest#test[!C]*",
        "KafkaZkClientTest#testC[hlr]*",
        "ZooKeeperClientTest#test*Node*",
        "ZooKeeperClientTest#test*Pipeline*",
    ],
)

SUITES = [CURATOR, ZOOKEEPER, KAFKA]
