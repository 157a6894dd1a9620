use std::io::{Read, Write};
use std::net::TcpListener;
use std::thread;
use std::time::Duration;

use serde_json::json;

use super::row::MemberRow;
use super::*;
use crate::admin::{SUMMARY_WORD, ServerSummary};
use crate::client::{ConnectOptions, Host};

const TROUBLE: &str = "its history differs; run this";

/// The status of a server that gives these answers to `srvr` and to our word, and none to others.
fn status_of(srvr: &'static str, trouble: Option<&str>) -> EnsembleStatus {
    let serving = srvr.contains("Mode").then(|| {
        json!({ "mode": "follower", "zxid": "0x1", "znodes": 5, "connections": 1, "outstanding": 0,
                "avg_latency_ms": 0, "watches": 0, "version": "" })
    });
    let summary = json!({ "id": 1, "membership": "", "trouble": trouble, "serving": serving }).to_string();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let host: Host = listener.local_addr().unwrap().to_string().parse().unwrap();
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let mut word = [0; 4];
            stream.read_exact(&mut word).unwrap();
            let answers = [("srvr", srvr), (SUMMARY_WORD, &summary)];
            let answer = answers.iter().find(|(name, _)| name.as_bytes() == word).map_or("", |found| found.1);
            stream.write_all(answer.as_bytes()).unwrap();
        }
    });
    let client = &ConnectOptions::new(host.clone().into());
    StatusQuery { client, hosts: vec![host], local: None, timeout: Duration::from_secs(30) }.ask_given_only()
}

#[test]
fn trouble_on_the_client_port_takes_the_place_of_a_guess() {
    let not_serving = "This ZooKeeper instance is not currently serving requests\n";
    let status = status_of(not_serving, Some(TROUBLE));
    assert!(status.to_string().ends_with(TROUBLE) && status.notes.len() == 1);
    assert_eq!(json!(status)["members"][0]["trouble"], TROUBLE);
    assert!(status_of(not_serving, None).to_string().ends_with("has no quorum"));
}

#[test]
fn a_member_that_serves_in_trouble_is_a_fault() {
    let srvr = "Zookeeper version: 3.9.5-ringkeeper-1\nMode: follower\n";
    assert!(status_of(srvr, Some(TROUBLE)).health == Health::Partial);
    assert!(status_of(srvr, None).health == Health::Whole);
}

#[test]
fn trouble_on_the_control_socket_is_shown() {
    let summary = ServerSummary { id: Some(2), trouble: Some(TROUBLE.into()), ..ServerSummary::default() };
    let status = EnsembleStatus::new(vec![MemberRow::at(None).with_summary(summary)], None);
    assert_eq!(status.notes, [format!("member 2: {TROUBLE}")]);
}
