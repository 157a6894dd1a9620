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
    assert_eq!(config.client_address.unwrap().to_string(), "0.0.0.0:2181");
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
    assert_eq!(config.client_address.unwrap().to_string(), "127.0.0.1:7");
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
        ("sslQuorum=true\nssl.quorum.context.supplier.class=Mine", "", "plug-in"),
        ("quorum.auth.learnerRequireSasl=true", "", "so quorum.auth.enableSasl must be"),
        ("quorum.auth.enableSasl=true\nquorum.auth.serverRequireSasl=true", "", "learnerRequireSasl must be"),
        ("sessionRequireClientSASLAuth=yes", "", "true or false"),
        ("admin.needClientAuth=true", "", "admin.forceHttps"),
        ("admin.forceHttps=true", "", "ssl.quorum.keyStore.location"),
        ("oraclePath=x", "", "oracle"),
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
    assert_eq!(config.client_address.unwrap().to_string(), "127.0.0.1:2181");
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
