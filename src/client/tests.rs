use std::io;
use std::io::{Cursor, Read, Write};
use std::net::TcpListener;
use std::time::Duration;

use bytes::BufMut;
use proto::{ErrorCode, EventKind, Put, SessionId, Stat, Zxid};

use super::hosts::Hosts;
use super::message::{WatchedEvent, ZkReply};
use super::*;

const TIMEOUT: Duration = Duration::from_secs(30);

/// A server that sends fixed bytes whatever it is asked, `step` bytes at a time.
struct ScriptedServer {
    lines: Cursor<Vec<u8>>,
    heard: Vec<u8>,
    step: usize,
}

impl Read for ScriptedServer {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (&mut self.lines).take(self.step as u64).read(buffer)
    }
}

impl Write for ScriptedServer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.heard.write(&bytes[..bytes.len().min(self.step)])
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn connect_response(timeout_ms: i32) -> Vec<u8> {
    let mut out = Vec::new();
    out.put_framed(|out| {
        out.put_i32(0);
        out.put_i32(timeout_ms);
        out.put_i64(77);
        out.put_buffer(Some(&[9; 16]));
    });
    out
}

fn reply(xid: i32, zxid: i64, code: i32, body: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    out.put_framed(|out| {
        out.put_i32(xid);
        out.put_i64(zxid);
        out.put_i32(code);
        out.put_slice(body);
    });
    out
}

fn scripted(
    session: ClientSession,
    lines: &[Vec<u8>],
    step: usize,
) -> Result<ZkConnection<ScriptedServer>, Error> {
    ZkConnection::handshake(
        ScriptedServer { lines: Cursor::new(lines.concat()), heard: Vec::new(), step },
        None,
        session,
    )
}

fn asked_once(answers: Vec<u8>) -> ZkConnection<ScriptedServer> {
    let mut connection =
        scripted(ClientSession::request(TIMEOUT), &[connect_response(4000), answers], 64).unwrap();
    connection.queue(&ZkRequest::Sync { path: "/" });
    connection
}

#[test]
fn connect_strings_are_read_as_people_type_them() {
    let hosts: Hosts = " a:1, b ,[::1]:3,[::2],".parse().unwrap();
    assert_eq!(hosts.to_string(), "a:1,b:2181,[::1]:3,[::2]:2181");
    for bad in ["", ",", "a:", "a:0", "a:65536", ":1", "::1", "a:1/app", "a:1 b:2", "[]:1", "[::1"] {
        assert!(bad.parse::<Hosts>().is_err(), "{bad:?}");
    }
}

#[test]
fn frames_of_any_size_survive_any_split() {
    let sizes = [0, 1, 1003, 1004, 1005, 300_000, 7];
    let mut lines = vec![connect_response(4000)];
    lines.extend(sizes.iter().zip(1..).map(|(&size, xid)| reply(xid, 5, 0, &vec![xid as u8; size])));
    for step in [1, 3, 1024, usize::MAX] {
        let mut connection = scripted(ClientSession::request(TIMEOUT), &lines, step).unwrap();
        sizes.iter().for_each(|_| connection.queue(&ZkRequest::Sync { path: "/" }));
        for (&size, xid) in sizes.iter().zip(1..) {
            let body = vec![xid as u8; size];
            let expected = ServerMessage::Reply(ZkReply { xid, zxid: Zxid(5), outcome: Ok(&body) });
            assert_eq!(connection.receive().unwrap(), expected);
        }
        assert!(matches!(connection.receive(), Err(Error::Closed)));
    }
}

#[test]
fn a_resume_presents_the_password_and_the_last_zxid() {
    let mut first = asked_once(reply(1, 0x42, 0, b""));
    first.receive().unwrap();
    let second = scripted(first.session().clone(), &[connect_response(4000)], 5).unwrap();
    let head = b"\0\0\0\x2d\0\0\0\0\0\0\0\0\0\0\0\x42\0\0\x0f\xa0\0\0\0\0\0\0\0\x4d\0\0\0\x10";
    assert_eq!(second.stream().heard, [&head[..], &[9; 16], &[0]].concat());
    assert!(matches!(scripted(first.session().clone(), &[connect_response(0)], 5), Err(Error::Expired)));
}

#[test]
fn replies_out_of_turn_are_errors() {
    assert!(matches!(asked_once(reply(2, 1, 0, b"")).receive(), Err(Error::OutOfOrder(2))));
    let mut unasked = asked_once([reply(1, 1, 0, b""), reply(2, 1, 0, b"")].concat());
    unasked.receive().unwrap();
    assert!(matches!(unasked.receive(), Err(Error::OutOfOrder(2))));
}

#[test]
fn other_protocols_and_unknown_codes_are_errors() {
    assert!(matches!(asked_once(b"HTTP/1.1 400".to_vec()).receive(), Err(Error::HttpPort)));
    for bytes in [vec![0xff; 8], vec![0; 4], reply(1, 1, -999, b"")] {
        assert!(matches!(asked_once(bytes).receive(), Err(Error::Malformed(_))));
    }
}

#[test]
fn a_client_passes_over_a_host_that_hangs_up_and_keeps_events_for_later() {
    let [hangs_up, answers] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let hosts = format!("{},{}", hangs_up.local_addr().unwrap(), answers.local_addr().unwrap());
    let server = std::thread::spawn(move || {
        drop(hangs_up.accept().unwrap());
        let mut data = b"\0\0\0\x02hi".to_vec();
        Stat { version: 3, ..Stat::default() }.encode(&mut data);
        let event = reply(-1, 8, 0, b"\0\0\0\x03\0\0\0\x03\0\0\0\x02/a");
        let lines = [connect_response(30_000), reply(-2, 7, 0, b""), event, reply(1, 8, 0, &data)];
        let (mut stream, _) = answers.accept().unwrap();
        stream.write_all(&[lines.concat(), reply(2, 8, -101, b"")].concat()).unwrap();
        stream
    });
    let mut client = ZkClient::connect(
        &ConnectOptions::new(hosts.parse().unwrap()),
        0,
        &ClientSession::request(TIMEOUT),
        TIMEOUT,
    )
    .unwrap();
    assert_eq!(client.session().id, SessionId(77));
    let (data, stat) = client.get("/a", true).unwrap();
    assert_eq!((data.as_deref(), stat.version), (Some(&b"hi"[..]), 3));
    assert!(matches!(client.delete("/b"), Err(Error::Refused(ErrorCode::NoNode))));
    assert_eq!(
        client.take_event(),
        Some(WatchedEvent { kind: EventKind::DataChanged, zxid: Zxid(8), path: "/a".into() })
    );
    assert_eq!(client.take_event(), None);
    server.join().unwrap();
}
