use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use proto::membership::Membership;
use proto::time::Millis;
use proto::{ServerId, SessionId, Zxid};
use tempfile::TempDir;

use super::*;

const PORT: &str = "clientPort=2181\n";
const THREE: &str = "initLimit=10\nsyncLimit=5
server.1=a:1:2\nserver.2=b:1:2;127.0.0.1:2181\nserver.3=c:1:2\n";

const PROMETHEUS: &str =
    "metricsProvider.className=org.apache.zookeeper.metrics.prometheus.PrometheusMetricsProvider\n";

struct ConfigDir(TempDir);

impl ConfigDir {
    fn new(lines: &str) -> Self {
        let home = Self(TempDir::new().unwrap());
        home.write("zoo.cfg", format!("dataDir={}\n{lines}", home.0.path().display()));
        home.write("myid", "2\n");
        home
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    fn load(&self, flags: &[&str]) -> Result<Config, ConfigError> {
        let flags: Vec<String> = flags.iter().map(|flag| flag.to_string()).collect();
        Config::load(Some(&self.path("zoo.cfg")), &flags)
    }

    fn ensemble(&self) -> EnsembleConfig {
        self.load(&[]).unwrap().ensemble.unwrap()
    }

    fn refusal(&self, flags: &[&str]) -> String {
        self.load(flags).err().expect("it should be refused").to_string()
    }
}

fn load(lines: &str, flags: &[&str]) -> Config {
    ConfigDir::new(&format!("{PORT}{lines}")).load(flags).unwrap()
}

#[test]
fn defaults_are_zookeepers() {
    let config = load("", &[]);
    assert_eq!(config.client_addresses.plain.unwrap().to_string(), "0.0.0.0:2181");
    assert_eq!(config.replication.tick, Millis(3000));
    assert_eq!(config.clients.min_session_timeout_ms, 6000);
    assert_eq!(config.clients.max_session_timeout_ms, 60_000);
    assert_eq!(config.clients.max_connections_per_address, 60);
    assert_eq!(config.storage.log_dir, config.storage.data_dir);
    assert_eq!(config.whitelist, ["srvr"]);
    assert!(config.storage.force_sync && config.ensemble.is_none());
    assert_eq!(config.warnings, [""; 0]);
}

#[test]
fn without_a_file_flags_set_its_keys() {
    let flags = ["clientPort=7", "jute.maxbuffer=9", "zookeeper.snapCount=5"].map(String::from);
    let config = Config::load(None, &flags).unwrap();
    assert_eq!(config.client_addresses.plain.unwrap().to_string(), "127.0.0.1:7");
    assert_eq!((config.clients.max_frame, config.storage.snap_count), (9, 5));
    assert_eq!(config.storage.data_dir, Path::new("ringkeeper-data"));
}

#[test]
fn the_sample_loads_without_a_warning() {
    let sample = Path::new(env!("CARGO_MANIFEST_DIR")).join("conf/zoo.cfg");
    assert_eq!(Config::load(Some(&sample), &[]).unwrap().warnings, [""; 0]);
}

#[test]
fn the_file_beats_zookeepers_flags_but_not_ours() {
    let flags = ["zookeeper.snapCount=8", "zookeeper.maxCnxns=9", "ringkeeper.shards=4"];
    let config = load("snapCount=7\nringkeeper.shards=2", &flags);
    assert_eq!(config.storage.snap_count, 7);
    assert_eq!(config.clients.max_connections, 9);
    assert_eq!(config.cores.shards, Some(4));
}

#[test]
fn flag_names_in_the_file_stay_dormant_with_a_warning() {
    let config = load("jute.maxbuffer=5\nzookeeper.skipACL=yes\nreadonlymode.enabled=true", &[]);
    assert_eq!(config.clients.max_frame, 0xf_ffff);
    assert!(!config.policy.skip_acl && !config.replication.read_only_mode);
    assert_eq!(config.warnings.len(), 3);
}

#[test]
fn properties_are_as_lax_as_in_java() {
    let lines = "snapCount=many\nmaxCnxns=010\nskipACL=true\nforceSync=false\ndigest.enabled=yes\nautopurge.snapRetainCount=1";
    let config = load(lines, &["jute.maxbuffer=0x100"]);
    assert_eq!((config.storage.snap_count, config.storage.snap_retain_count), (100_000, 3));
    assert_eq!((config.clients.max_connections, config.clients.max_frame), (8, 256));
    assert!(!config.policy.skip_acl && config.storage.force_sync && !config.storage.digest_enabled);
    assert_eq!(config.warnings.len(), 5);
}

#[test]
fn ignored_keys_are_named_once_and_their_values_never() {
    let lines = "ssl.keyStore.password=hunter2\nnio.numWorkerThreads=4\nsecrte=hunter2\nsecrte=hunter2";
    let warnings = load(lines, &["zookeeper.ssl.trustStore.password=hunter2"]).warnings;
    assert_eq!(warnings.len(), 4);
    assert!(!warnings.concat().contains("hunter2"));
}

#[test]
fn refusals_name_their_cause() {
    for (lines, flag, expected) in [
        ("tickTime=0", "", "tickTime is \"0\", but it must be a whole number from 1 to"),
        ("clientPort=2181 # usual", "", "# begins a comment only"),
        ("dataLogDir=/tmp/log # fast", "", "a bare path"),
        ("reconfigEnabled=yes", "", "true or false"),
        ("minSessionTimeout=70000", "", "no more than maxSessionTimeout"),
        ("electionAlg=1", "", "it must be 3"),
        ("", "ringkeeper.shardCores=3-1", "a list of cores"),
        ("", "jute.maxbuffer=-1", "jute.maxbuffer is \"-1\""),
        ("secureClientPort=2281\nssl.ocsp=true", "", "OCSP"),
        ("admin.forceHttps=true\nssl.quorum.context.supplier.class=Mine", "", "plug-in"),
        ("quorum.auth.learnerRequireSasl=true", "", "so quorum.auth.enableSasl must be"),
        ("quorum.auth.enableSasl=true\nquorum.auth.serverRequireSasl=true", "", "learnerRequireSasl must be"),
        ("sessionRequireClientSASLAuth=yes", "", "true or false"),
        ("admin.needClientAuth=true", "", "admin.forceHttps"),
        ("admin.forceHttps=true", "", "ssl.quorum.keyStore.location"),
        ("oraclePath=x\nserver.1=a:1:2\nserver.2=b:1:2", "", "oracle"),
        ("secureClientPort=2181", "", "are the same port"),
        ("server.2=a:1:2;;2281", "", "ssl.keyStore.location is not set"),
        ("secureClientPort=1\nserver.2=a:1:2;;2", "", "secureClientPortAddress say 0.0.0.0:1"),
        (&format!("{PROMETHEUS}metricsProvider.httpsPort=1"), "", "metricsProvider.ssl.keyStore.location"),
        ("autopurge.purgeInterval=1w", "", "ms, s, m, h or d"),
        ("dataLogDir=", "", "remove the line"),
        ("authProvider.1=com.example.Auth", "", "plug-ins"),
        ("enforce.auth.enabled=true", "", "enforce.auth.schemes"),
        ("server.1=a:1:2\nserver.2=b:1:2", "", "initLimit is not set"),
        ("server.1=a:1:2\nserver.3=b:1:2", "", "no server.2"),
        ("server.1=a:1:2\nserver.2=b:1:2:observer", "", "observers need"),
        ("server.1=a:1:2\nserver.2=b:1:2;2182", "", "0.0.0.0:2182"),
        ("server.1=a:1:2|b:1:2", "", "multiAddress.enabled"),
        ("server.1=a:1:2\ndynamicConfigFile=x", "", "must be in the dynamicConfigFile"),
        ("standaloneEnabled=false", "", "needs a server.N"),
    ] {
        let refusal = ConfigDir::new(&format!("{PORT}{lines}")).refusal(&[flag]);
        assert!(refusal.contains(expected), "{lines} {flag}: {refusal}");
    }
}

#[test]
fn one_server_line_is_standalone_unless_that_is_disabled() {
    assert!(load("server.2=a:1:2", &[]).ensemble.is_none());
    let lines = "server.2=a:1:2\nstandaloneEnabled=false\ninitLimit=1\nsyncLimit=1";
    assert!(load(lines, &[]).ensemble.is_some());
}

#[test]
fn a_member_takes_its_client_address_from_its_line() {
    let config = ConfigDir::new(THREE).load(&["ringkeeper.leaderTimeoutMs=400"]).unwrap();
    assert_eq!(config.client_addresses.plain.unwrap().to_string(), "127.0.0.1:2181");
    assert_eq!(config.replication.leader_timeout, Some(Millis(400)));
}

#[test]
fn files_load_as_editors_save_them() {
    let home = ConfigDir::new(&format!("# C:\\users\ndataLogDir = /tmp/журнал \t\n{THREE}"));
    let clean = home.read("zoo.cfg");
    let utf16 = |text: &str| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let savers: [fn(&str) -> Vec<u8>; 4] = [
        |text| format!("\u{feff}{}", text.replace('\n', "\r\n")).into(),
        |text| text.replace('\n', " \r").into(),
        |text| format!("\n  {}", text.trim_end()).into(),
        utf16,
    ];
    for save in savers {
        home.write("zoo.cfg", save(&clean));
        home.write("myid", save("2\n"));
        let config = home.load(&[]).unwrap();
        assert_eq!(config.storage.log_dir, Path::new("/tmp/журнал"));
        assert_eq!(config.ensemble.unwrap().id, ServerId(2));
        assert_eq!(config.warnings, [""; 0]);
    }
}

#[test]
fn a_myid_that_cannot_be_reached_is_not_called_missing() {
    let home = ConfigDir::new(THREE);
    fs::remove_file(home.path("myid")).unwrap();
    assert!(home.refusal(&[]).contains("it is missing"));
    // Unlike a permission, a circle of links stops root too.
    std::os::unix::fs::symlink("myid", home.path("myid")).unwrap();
    let refusal = home.refusal(&[]);
    assert!(refusal.contains("symbolic links"), "{refusal}");
}

#[test]
fn a_path_in_doubt_is_refused() {
    let home = ConfigDir::new("");
    home.write("zoo.cfg", b"clientPort=1\ndataDir=/tmp/caf\xe9");
    assert!(home.refusal(&[]).contains("UTF-8"));
    home.write("zoo.cfg", format!("{PORT}dataDir={}", home.path("café").display()));
    fs::create_dir(home.path("cafÃ©")).unwrap();
    assert!(home.refusal(&[]).contains("ZooKeeper reads it as"));
}

#[test]
fn the_session_secret_ignores_line_ends_and_must_be_long() {
    let home = ConfigDir::new(PORT);
    let flag = format!("ringkeeper.sessionSecretFile={}", home.path("secret").display());
    let password = |secret: &str| {
        home.write("secret", secret);
        home.load(&[&flag]).map(|config| config.session_secret.unwrap().password(SessionId(1))).ok()
    };
    assert_eq!(password("0123456789abcdef"), password("0123456789abcdef\r\n"));
    assert_ne!(password("0123456789abcdef"), password("0123456789abcdeg"));
    assert_eq!(password("short"), None);
}

#[test]
fn a_committed_membership_is_what_the_next_start_reads() {
    let home = ConfigDir::new(&format!("{PORT}{THREE}peerType=participant\ndataLogDir=/tmp/é\\\\x:y"));
    fs::set_permissions(home.path("zoo.cfg"), fs::Permissions::from_mode(0o600)).unwrap();
    let original = home.read("zoo.cfg");
    let EnsembleConfig { mut membership, files, .. } = home.ensemble();
    membership.version = Zxid(1 << 32);
    files.commit(&membership).unwrap();
    assert_eq!(home.ensemble().membership, membership);
    assert_eq!(
        home.read("zoo.cfg.dynamic.100000000"),
        "server.1=a:1:2:participant\nserver.2=b:1:2:participant;127.0.0.1:2181\nserver.3=c:1:2:participant"
    );
    let rewritten = home.read("zoo.cfg");
    assert!(["clientPort", "peerType", "server."].iter().all(|key| !rewritten.contains(key)));
    assert!(rewritten.lines().last().unwrap().starts_with("dynamicConfigFile="));
    assert_eq!(home.load(&[]).unwrap().storage.log_dir, Path::new("/tmp/é\\x:y"));

    let next = Membership::parse("server.2=b:1:2;7\nserver.4=d:1:2\nversion=100000005").unwrap();
    files.write_next(&next).unwrap();
    files.commit(&membership).unwrap();
    assert_eq!(home.ensemble().proposed.as_ref(), Some(&next));
    files.commit(&next).unwrap();
    let restarted = home.ensemble();
    assert_eq!((restarted.membership, restarted.proposed), (next, None));
    assert_eq!(home.read("zoo.cfg.bak"), original);
    for name in ["zoo.cfg", "zoo.cfg.bak"] {
        assert_eq!(fs::metadata(home.path(name)).unwrap().permissions().mode() & 0o777, 0o600);
    }
}

#[test]
fn odd_values_mean_what_they_mean_in_zookeeper() {
    let log_length = |value| load(&format!("preAllocSize={value}"), &[]).storage.pre_alloc_bytes >> 10;
    assert_eq!(["0", "-1", "0x10", "010", "67108864000"].map(log_length), [65536, 65536, 65536, 10, 1 << 20]);
    let max_frame = |value| load("", &[&format!("jute.maxbuffer={value}")]).clients.max_frame;
    assert_eq!(
        ["4294967296", "0x+1", "08", "", "#10"].map(max_frame),
        [0xf_ffff, 0xf_ffff, 0xf_ffff, 0xf_ffff, 16]
    );
    let reaps =
        |value| load("", &[&format!("znode.container.maxPerMinute={value}")]).replication.reaps_per_minute;
    assert_eq!(["0", "-1", "60000", "60001"].map(reaps), [0, u64::MAX, 60_000, u64::MAX]);
    let purge = |value| {
        load(&format!("autopurge.purgeInterval={value}"), &[]).purge_interval.map(|gap| gap.as_secs())
    };
    assert_eq!(["-1", "0d", "2", "90M", "5000ms"].map(purge), [None, None, Some(7200), Some(5400), Some(5)]);

    let lines = "cnxTimeout=0\nelectionPortBindRetry=-1\nelectionAlg=03\nobserverMasterPort=-7\noraclePath=x
admin.serverPort=-1\nminSessionTimeout=-5\nclientPortListenBacklog=-2\nnio.sessionlessCnxnTimeout=0
snapSizeLimitInKb=9223372036854775807\nsyncLimit=2147483647\nportUnification=true\nadmin.forceHttps=
metricsProvider.httpPort=none\nauthProvider.1=\nauthProvider.2=SASLAuthenticationProvider";
    let config = ConfigDir::new(&format!("{THREE}{lines}")).load(&["fsync.warningthresholdms=7"]).unwrap();
    let replication = &config.replication;
    assert_eq!(replication.election_connect_timeout, Millis(30_000));
    assert_eq!(replication.peer_port_timeout, Duration::from_secs(2));
    assert_eq!(replication.in_millis(replication.sync_limit), Millis(i32::MAX as u64));
    assert_eq!(config.monitoring.slow_flush, Duration::from_millis(7));
    assert_eq!(config.clients.sessionless_timeout, Millis(10_000));
    assert!(config.monitoring.admin_address.is_none() && !config.policy.sasl);
    load("sslQuorum=true\nclient.portUnification=true\nadmin.serverAddress=\nadmin.commandURL=", &[]);
}

#[test]
fn zookeepers_keys_are_never_called_unknown() {
    let keys = "admin.httpVersion kinit requireKerberosConfig kerberos.canonicalizeHostNames client.secure
        clientCnxnSocket kerberos.minReLoginTimeMs sasl.clientconfig metricsProvider.httpsPort ticktime
        metricsProvider.ssl.keyStore.location connection_throttle_freeze_time jvm.pause.monitor";
    let lines: String = keys.split_whitespace().map(|key| format!("{key}=1\n")).collect();
    let flags =
        ["zookeeper.tickTime=1", "snapCount=5", "zookeeper.jute.maxbuffer=1", "sun.security.krb5.debug"];
    let warnings = load(&lines, &flags).warnings;
    assert_eq!(warnings.len(), 17);
    assert!(!warnings.concat().contains("not a known"), "{warnings:?}");
    assert!(warnings.concat().contains("write tickTime"));
}

#[test]
fn a_jaas_file_and_its_path_may_name_the_jvms_properties() {
    let home = ConfigDir::new(PORT);
    let value =
        "${java.io.tmpdir}${/}${user.home}${user.dir}${user.name}${os.arch}${java.security.krb5.conf}";
    home.write("jaas", format!("Server {{ a.DigestLoginModule required user_a=\"{value}\"; }};"));
    let dir = format!("conf.dir={}", home.path("").display());
    let flags = [&dir, "java.security.auth.login.config=${conf.dir}/jaas", "java.security.krb5.conf=x"];
    assert!(home.load(&flags).unwrap().sasl.clients.is_some());
}

#[test]
fn a_name_that_does_not_resolve_is_not_a_bad_setting() {
    // No resolver sends a query for a name with an empty label.
    let config = load("clientPortAddress=127.0.0.1\nserver.2=a:1:2;no..name:2181", &[]);
    assert_eq!(config.client_addresses.plain.unwrap().host, "no..name");
    let differing =
        ConfigDir::new(&format!("{PORT}clientPortAddress=127.0.0.9\nserver.2=a:1:2;localhost:2181"));
    assert!(matches!(differing.load(&[]), Err(ConfigError::NamesDiffer(_))));
}

#[test]
fn a_port_that_a_line_puts_under_tls_is_not_served_in_the_clear() {
    let from_keys = ClientAddresses { plain: proto::membership::Address::new("0.0.0.0", 7), secure: None };
    let plain_port = |line: &str| {
        let membership = Membership::parse(&format!("server.1=a:1:2{line}")).unwrap();
        from_keys.with_line(membership.member(ServerId(1)).unwrap()).plain.map(|address| address.port)
    };
    assert_eq!([";;8", ";;a:7", ";8;8", ";9;7"].map(plain_port), [Some(7), None, None, Some(9)]);
}

/// Root may write anywhere, so directories stand where the new files would go.
fn unwritable_config() -> ConfigDir {
    let home = ConfigDir::new(&format!("{PORT}{THREE}reconfigEnabled=true\n"));
    for name in ["zoo.cfg.tmp", "zoo.cfg.dynamic.next.tmp"] {
        fs::create_dir(home.path(name)).unwrap();
    }
    home
}

#[test]
fn a_reconfig_is_kept_in_the_data_directory_while_zoo_cfg_cannot_be_written() {
    let home = unwritable_config();
    let original = home.read("zoo.cfg");
    let files = home.ensemble().files;
    let next = Membership::parse("server.2=b:1:2;7\nserver.4=d:1:2\nversion=100000005").unwrap();
    files.write_next(&next).unwrap();
    assert_eq!(home.ensemble().proposed.as_ref(), Some(&next));
    files.commit(&next).unwrap();
    assert_eq!(home.read("zoo.cfg"), original);
    home.write("zoo.cfg", original + "server.9=z:1:2");
    let config = home.load(&[]).unwrap();
    assert_eq!(config.client_addresses.plain.unwrap().port, 7);
    assert!(config.warnings.concat().contains("ringkeeper.members"));
    let restarted = config.ensemble.unwrap();
    assert_eq!((restarted.membership, restarted.proposed), (next, None));

    fs::remove_dir(home.path("zoo.cfg.tmp")).unwrap();
    let last = Membership::parse("server.2=b:1:2;7\nserver.5=e:1:2\nversion=100000009").unwrap();
    files.commit(&last).unwrap();
    assert_eq!(home.ensemble().membership, last);
    assert!(!home.path("ringkeeper.members").exists());
}

#[test]
fn a_kept_membership_gives_way_if_no_reconfig_made_it_or_it_lacks_this_server() {
    let home = unwritable_config();
    let EnsembleConfig { mut membership, files, .. } = home.ensemble();
    membership.version = Zxid(1 << 32);
    files.commit(&membership).unwrap();
    assert_eq!(home.ensemble().membership, membership);
    home.write("zoo.cfg", home.read("zoo.cfg") + "server.4=d:1:2");
    assert_eq!(home.ensemble().membership.members().len(), 4);
    files.commit(&Membership::parse("server.1=a:1:2\nserver.3=c:1:2\nversion=100000005").unwrap()).unwrap();
    assert_eq!(home.ensemble().membership.members().len(), 4);
    home.write("ringkeeper.members", "server.2=b:1:2");
    assert!(home.refusal(&[]).contains("copy it from another member"));
}

#[test]
fn an_emptied_dynamic_file_does_not_make_a_member_standalone() {
    let home = ConfigDir::new(PORT);
    home.write(
        "zoo.cfg",
        format!("{}dynamicConfigFile={}", home.read("zoo.cfg"), home.path("members").display()),
    );
    home.write("members", "");
    assert!(home.load(&[]).unwrap().ensemble.is_none());
    fs::create_dir(home.path("version-2")).unwrap();
    home.write("version-2/currentEpoch", "1");
    assert!(home.refusal(&[]).contains("put the lines back"));
}
