//! Real shards on loopback, with a standalone replica on the far end of a real bus.

use std::io::{Read as _, Write as _};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use proto::time::Millis;
use proto::{EventKind, OpCode, Zxid};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use shard::{Settings, ShardConfig};
use testkit::InstantReplica;
use testkit::frames::*;

use crate::config::IoDriver;
use crate::host::io_driver::DriverChoice;
use crate::runtime::bus;
use crate::runtime::bus::{SequencerEnd, SubmissionGroup};
use crate::runtime::client_io::balancer::transfer;
use crate::runtime::client_io::spawn::{Running, ShardPlacement};
use crate::runtime::client_io::{SpinLengths, spawn};

fn sequence(mut replica: InstantReplica, mut bus: SequencerEnd) {
    loop {
        while let Some(SubmissionGroup { submissions, .. }) = bus.try_receive() {
            replica.commit(submissions).into_iter().for_each(|batch| bus.publish(batch, Instant::now()));
        }
        if bus.announce_parking() {
            rustix::io::retry_on_intr(|| rustix::io::read(bus.wake_fd(), &mut [0; 8])).unwrap();
            bus.unparked();
        }
    }
}

const SPIN: Duration = Duration::from_micros(50);

fn start(driver: IoDriver, change: impl FnOnce(&mut Settings)) -> (SocketAddr, Running) {
    let mut config = ShardConfig::default();
    // No beat of the clock comes to make up for a lost wake.
    config.settings.activity_interval = Millis(1 << 40);
    change(&mut config.settings);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let address = listener.local_addr().unwrap();
    let (mut sequencer, ends) = bus::connect(3).unwrap();
    let mut replica = InstantReplica::new(3);
    replica.commit([]).into_iter().for_each(|batch| sequencer.publish(batch, Instant::now()));
    thread::spawn(move || sequence(replica, sequencer));
    let placements = ends
        .into_iter()
        .map(|bus| ShardPlacement {
            bus,
            core: None,
            node: Arc::default(),
            spin: SpinLengths { after_any_work: Duration::ZERO, for_commit: SPIN, for_request: SPIN },
            driver: DriverChoice::new(Some(driver)),
        })
        .collect();
    (
        address,
        spawn(
            &config,
            None,
            vec![crate::runtime::client_io::Listener { socket: Some(listener), tls: None }],
            usize::MAX,
            placements,
            false,
        )
        .unwrap(),
    )
}

struct Client(TcpStream);

impl Client {
    fn open(address: SocketAddr) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        stream.set_nodelay(true).unwrap();
        Self(stream)
    }

    fn connect(address: SocketAddr) -> std::io::Result<Self> {
        let mut client = Self::open(address);
        client.0.write_all(&hello(HELLO))?;
        client.0.read_exact(&mut [0; 41])?;
        Ok(client)
    }

    fn next(&mut self) -> ServerFrame {
        let mut len = [0; 4];
        self.0.read_exact(&mut len).unwrap();
        let mut frame = vec![0; u32::from_be_bytes(len) as usize];
        self.0.read_exact(&mut frame).unwrap();
        ServerFrame::decode(&frame)
    }

    fn call(&mut self, request: &[u8]) -> ServerFrame {
        self.0.write_all(request).unwrap();
        self.next()
    }
}

fn a_write_acknowledged_on_one_shard_is_seen_at_once_on_the_others(driver: IoDriver) {
    let (address, running) = start(driver, |_| {});
    let mut clients = [(); 3].map(|()| Client::connect(address).unwrap());
    assert!(running.inspector.stats_by_shard().iter().all(|stats| stats.connections == 1));
    for round in 0..600usize {
        clients[round % 3].call(&set(1, "/", &round.to_be_bytes()));
        assert_eq!(clients[(round + 1) % 3].call(&get(2, "/")).data(), round.to_be_bytes());
    }
    clients[0].call(&read(1, OpCode::Exists, "/", true));
    assert_eq!(running.inspector.watches().map(|watch| watch.path).collect::<Vec<_>>(), ["/"]);
    clients[1].call(&set(1, "/", b""));
    assert_eq!(clients[0].next(), event(EventKind::DataChanged, "/", 3 + 601));
    assert_eq!(running.inspector.view().unwrap().zxid(), Zxid(3 + 601));
}

fn pipelines_larger_than_every_buffer_get_through(driver: IoDriver) {
    let (address, _running) = start(driver, |_| {});
    let mut client = Client::connect(address).unwrap();
    let value: Vec<u8> = (0..1_000_000).map(|n| (n % 251) as u8).collect();
    client.call(&create("/big", &value));
    let script =
        [get(1, "/big").repeat(30), [get(2, "/"), set(3, "/", b"x")].concat().repeat(10_000)].concat();
    let mut writer = client.0.try_clone().unwrap();
    thread::spawn(move || writer.write_all(&script));
    (0..30).for_each(|_| assert!(client.next().data() == value));
    (0..20_000).for_each(|n| assert_eq!(client.next().outcome(), ok(2 + n % 2)));
}

fn busy_shards_answer_every_pipeline_in_order_and_then_hear_of_closes(driver: IoDriver) {
    let (address, running) = start(driver, |settings| settings.max_connections_per_address = 0);
    let mut clients: Vec<_> = (0..90).map(|_| Client::connect(address).unwrap()).collect();
    let script = [get(1, "/"), set(2, "/", b"x"), get(3, "/")].concat();
    for _ in 0..30 {
        clients.iter_mut().for_each(|client| client.0.write_all(&script).unwrap());
        for client in &mut clients {
            (1..=3).for_each(|xid| assert_eq!(client.next().outcome(), ok(xid)));
        }
    }
    clients.iter().for_each(|client| client.0.shutdown(Shutdown::Write).unwrap());
    clients.iter_mut().for_each(|client| assert_eq!(client.0.read(&mut [0]).unwrap(), 0));
    assert_eq!(running.inspector.view().unwrap().zxid(), Zxid(90 + 90 * 30));
}

fn one_write_reaches_more_watchers_than_a_round_sends_to(driver: IoDriver) {
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).unwrap();
    let (address, _running) = start(driver, |settings| settings.max_connections_per_address = 0);
    let mut watchers: Vec<_> = (0..600).map(|_| Client::connect(address).unwrap()).collect();
    watchers.iter_mut().for_each(|watcher| drop(watcher.call(&read(1, OpCode::Exists, "/", true))));
    Client::connect(address).unwrap().call(&set(1, "/", b""));
    watchers
        .iter_mut()
        .for_each(|watcher| assert_eq!(watcher.next(), event(EventKind::DataChanged, "/", 602)));
}

fn a_word_is_answered_whole_though_its_newline_is_unread(driver: IoDriver) {
    let (address, running) = start(driver, |_| {});
    let mut caller = Client::open(address);
    caller.0.write_all(b"stmk\0\0\0\0\0\0\0\x07").unwrap();
    let request = running.words.recv().unwrap();
    assert_eq!((&request.word, request.argument), (b"stmk", Some(7)));
    caller.0.write_all(b"\n").unwrap();
    caller.0.shutdown(Shutdown::Write).unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let chunks = (0..200).map(|_| Ok(vec![b'x'; 65_536].into()));
    thread::spawn(move || runtime.block_on(request.reply.send_chunks(chunks)).unwrap());
    assert_eq!(caller.0.read_to_end(&mut Vec::new()).unwrap(), 200 * 65_536);

    drop(running.words);
    let mut caller = Client::open(address);
    caller.0.write_all(b"ruok").unwrap();
    assert_eq!(caller.0.read_to_end(&mut Vec::new()).unwrap(), 0);
}

fn connections_past_the_limit_are_closed_until_one_ends(driver: IoDriver) {
    let (address, running) = start(driver, |settings| settings.max_connections_per_address = 2);
    let [mut first, _second] = [(); 2].map(|()| Client::connect(address).unwrap());
    assert!(Client::connect(address).is_err());
    assert_eq!(running.inspector.stats().counters.connections_rejected, 1);
    first.call(&request(1, OpCode::CloseSession, |_| {}));
    assert_eq!(first.0.read(&mut [0]).unwrap(), 0);
    assert!(Client::connect(address).is_ok());
}

fn a_busy_client_notices_no_transfer(driver: IoDriver) {
    const TRANSFERS: u64 = 30;
    let (address, Running { inspector, .. }) = start(driver, |_| {});
    let mut client = Client::connect(address).unwrap();
    client.call(&with_number(1, OpCode::AddWatch, "/", 0));
    let first = inspector.samples().next().unwrap().subject.conn;
    let balancer = thread::spawn(move || {
        let mut conn = first;
        while inspector.stats().counters.connections_adopted < TRANSFERS {
            let [giver, taker] = [0, 1].map(|step| &inspector.shards[(usize::from(conn.shard) + step) % 3]);
            conn = transfer(conn, giver, taker).unwrap_or(conn);
        }
    });
    for round in (0u32..).take_while(|_| !balancer.is_finished()) {
        let value = round.to_be_bytes();
        client.0.write_all(&[set(1, "/", &value), get(2, "/")].concat().repeat(3)).unwrap();
        for _ in 0..3 {
            assert!(!matches!(client.next(), ServerFrame::Reply { .. }), "the event comes first");
            assert_eq!((client.next().outcome(), client.next().data()), (ok(1), &value[..]));
        }
    }
    balancer.join().unwrap();
}

fn a_deadline_wakes_an_idle_shard(driver: IoDriver) {
    let (address, _running) = start(driver, |settings| settings.sessionless_timeout = Millis(30));
    assert_eq!(Client::open(address).0.read(&mut [0]).unwrap(), 0);
}

fn an_end_that_comes_with_the_last_request_is_noticed(driver: IoDriver) {
    let (address, _running) = start(driver, |_| {});
    for _ in 0..50 {
        let mut client = Client::connect(address).unwrap();
        // Corked, so that the request and the end leave in one packet.
        rustix::net::sockopt::set_tcp_cork(&client.0, true).unwrap();
        client.0.write_all(&get(1, "/")).unwrap();
        client.0.shutdown(Shutdown::Write).unwrap();
        client.0.read_to_end(&mut Vec::new()).unwrap();
    }
}

macro_rules! on_each_driver {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[test]
            fn on_io_uring() {
                super::$test(super::IoDriver::IoUring);
            }

            #[test]
            fn on_epoll() {
                super::$test(super::IoDriver::Epoll);
            }
        }
    )*};
}

on_each_driver!(
    a_write_acknowledged_on_one_shard_is_seen_at_once_on_the_others,
    pipelines_larger_than_every_buffer_get_through,
    busy_shards_answer_every_pipeline_in_order_and_then_hear_of_closes,
    one_write_reaches_more_watchers_than_a_round_sends_to,
    a_word_is_answered_whole_though_its_newline_is_unread,
    connections_past_the_limit_are_closed_until_one_ends,
    a_busy_client_notices_no_transfer,
    a_deadline_wakes_an_idle_shard,
    an_end_that_comes_with_the_last_request_is_noticed,
);
