use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use bytes::BufMut;
use proto::{ErrorCode, OpCode, Put, Reader, Stat};
use serde_json::{Value, json};

use super::failover::Ledger;
use super::schedule::Schedule;
use super::tally::Operation;
use super::*;

const MS: Duration = Duration::from_millis(1);

fn plan(workload: Workload, rate: Option<u32>) -> Plan {
    Plan {
        client: crate::client::Options::new("127.0.0.1:1".parse().unwrap()),
        workload,
        threads: 1,
        connections: 1,
        depth: 4,
        value_size: 8,
        keys: 1,
        partitions: 0,
        read_percent: 100,
        rate,
        warm_up: Duration::ZERO,
        duration: 200 * MS,
        session_timeout: Duration::from_secs(30),
        parent: "/".into(),
    }
}

fn json_of(plan: &Plan, tally: &Tally) -> Value {
    serde_json::to_value(Report::new(plan, tally)).unwrap()
}

#[test]
fn threads_interleave_into_one_even_schedule_without_drift() {
    let start = Instant::now();
    let mut times = Vec::new();
    for thread in 0..3 {
        let mut schedule = Schedule::new(start, 7, thread, 3);
        for _ in 0..7001 {
            times.push(schedule.due() - start);
            schedule.advance();
        }
    }
    times.sort();
    assert!(times.windows(2).all(|pair| (pair[1] - pair[0]).as_micros() == 142_857));
    assert_eq!(times[21_000], Duration::from_secs(3000));
}

fn ledger_with_second_write_in_doubt() -> Ledger {
    let mut ledger = Ledger::default();
    ledger.sent(1);
    ledger.acknowledged(1).unwrap();
    ledger.sent(2);
    ledger
}

#[test]
fn each_acknowledgement_must_add_one_to_the_version() {
    for (version, verdict) in [(1, Err(Fault::LostWrite)), (2, Ok(())), (3, Err(Fault::RepeatedWrite))] {
        assert_eq!(ledger_with_second_write_in_doubt().acknowledged(version), verdict);
    }
}

#[test]
fn a_write_in_doubt_may_be_applied_once_or_not_at_all() {
    for (serial, version, verdict) in [
        (1, 1, Ok(())),
        (2, 2, Ok(())),
        (2, 3, Err(Fault::RepeatedWrite)),
        (1, 2, Err(Fault::RepeatedWrite)),
        (2, 1, Err(Fault::LostWrite)),
        (0, 0, Err(Fault::LostWrite)),
        (9, 1, Err(Fault::LostWrite)),
    ] {
        let mut ledger = ledger_with_second_write_in_doubt();
        assert_eq!(ledger.observed(Some(serial), version), verdict, "serial {serial}, version {version}");
        ledger.sent(3);
        assert_eq!(ledger.acknowledged(version + 1), Ok(()), "one fault is counted once");
    }
}

#[test]
fn the_report_adds_up_the_threads() {
    let mut total = Tally::default();
    for operation in [Operation::Read, Operation::Write] {
        let mut tally = Tally { operations: 100, measured: 2000 * MS, ..Tally::default() };
        let base = if operation == Operation::Read { 0 } else { 1000 };
        (1..=100).for_each(|step| tally.record(operation, Duration::from_nanos(base + step * 10)));
        tally.count(Fault::Code(ErrorCode::NoNode), 2);
        total.merge(tally);
    }
    let report = json_of(&plan(Workload::Mixed, None), &total);
    assert_eq!(report["rate"], 100.0);
    assert_eq!(report["latency_us"]["read"]["p50"], 0.5);
    assert_eq!(report["latency_us"]["write"]["p99"], 1.99);
    assert_eq!(report["latency_us"]["all"]["p50"], 1.0);
    assert_eq!((&report["errors"], &report["errors_by_kind"]), (&json!(4), &json!({"NoNode": 4})));
}

#[test]
fn the_generator_says_when_it_is_the_bottleneck() {
    let warnings = |cpu_share, sent_late, operations| {
        let tally = Tally { cpu_share, sent_late, operations, measured: 1000 * MS, ..Tally::default() };
        Report::new(&plan(Workload::Read, Some(1000)), &tally).warnings().concat()
    };
    assert_eq!(warnings(0.5, 10, 990), "");
    assert!(warnings(0.97, 0, 1000).contains("97% of a core"));
    assert!(warnings(0.5, 11, 1000).contains("fell behind"));
    assert!(warnings(0.5, 0, 500).contains("only 50%"));
}

#[test]
fn exactly_once_is_claimed_only_after_the_final_read() {
    let verdict =
        |tally| json_of(&plan(Workload::Failover, None), &tally)["failover"]["exactly_once"].clone();
    assert_eq!(verdict(Tally::default()), true);
    assert_eq!(verdict(Tally { unverified: 1, ..Tally::default() }), Value::Null);
    assert_eq!(verdict(Tally { faults: [(Fault::LostWrite, 1)].into(), ..Tally::default() }), false);
}

/// Spoils the reply to the getData or setData with this xid.
type Mischief = fn(xid: i32, reply: &mut Vec<u8>);

fn serve(mut stream: TcpStream, mischief: Mischief) -> std::io::Result<()> {
    let (mut data, mut version) = (vec![0; 8], 0);
    for is_handshake in std::iter::once(true).chain(std::iter::repeat(false)) {
        let mut prefix = [0; 4];
        stream.read_exact(&mut prefix)?;
        let mut request = vec![0; u32::from_be_bytes(prefix) as usize];
        stream.read_exact(&mut request)?;
        let mut input = Reader::new(&request);
        let (xid, opcode) = (input.i32().unwrap(), OpCode::from_code(input.i32().unwrap()));
        let mut reply = xid.to_be_bytes().to_vec();
        if is_handshake {
            reply.put_i32(30_000);
            reply.put_bytes(0, 12);
        } else if let Some(opcode @ (OpCode::GetData | OpCode::SetData)) = opcode {
            reply.put_bytes(0, 12);
            if opcode == OpCode::GetData {
                reply.put_buffer(Some(&data));
            } else {
                input.text().unwrap();
                (data, version) = (input.buffer().unwrap().unwrap().to_vec(), version + 1);
            }
            Stat { version, ..Stat::default() }.encode(&mut reply);
            mischief(xid, &mut reply);
        } else {
            reply.put_bytes(0, 12);
        }
        let mut frame = Vec::new();
        frame.put_buffer(Some(&reply));
        stream.write_all(&frame)?;
    }
    Ok(())
}

fn run_against(mut plan: Plan, mischief: Mischief) -> Value {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    plan.client.servers = listener.local_addr().unwrap().to_string().parse().unwrap();
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            stream.set_nodelay(true).unwrap();
            thread::spawn(move || serve(stream, mischief));
        }
    });
    serde_json::to_value(run(&plan, &AtomicBool::new(false)).unwrap()).unwrap()
}

#[test]
fn wrong_replies_are_errors_and_not_operations() {
    let cases: [(&str, Mischief); 4] = [
        ("OutOfOrder", |_, reply| reply[3] += 1),
        ("NoNode", |_, reply| reply[12..16].copy_from_slice(&(-101_i32).to_be_bytes())),
        ("WrongValueSize", |_, reply| reply[19] = 7),
        ("Malformed", |_, reply| reply.truncate(40)),
    ];
    for (kind, mischief) in cases {
        let report = run_against(Plan { duration: 500 * MS, ..plan(Workload::Read, None) }, mischief);
        assert_eq!(report["errors_by_kind"], json!({kind: report["errors"]}));
        assert_eq!(report["operations"], 0, "{kind}");
    }
}

#[test]
fn an_open_loop_charges_a_stall_to_every_request_that_it_held_up() {
    let stall: Mischief = |xid, _| thread::sleep(if xid == 1 { 300 * MS } else { Duration::ZERO });
    let report =
        run_against(Plan { depth: 1, duration: 1500 * MS, ..plan(Workload::Read, Some(200)) }, stall);
    // Of 300 requests, 40 were due at least 100 ms before the stall ended. Only one was in flight.
    assert!(report["latency_us"]["read"]["p90"].as_f64().unwrap() > 100_000.0, "{report}");
}

#[test]
fn failover_notices_a_server_that_applies_a_write_twice() {
    let plan = Plan { duration: 1000 * MS, ..plan(Workload::Failover, Some(100)) };
    // Every Stat has a version that is one too high.
    let report = run_against(plan, |_, reply| *reply.iter_mut().nth_back(32).unwrap() += 1);
    assert_eq!(report["errors_by_kind"], json!({"RepeatedWrite": 1}));
    assert_eq!(report["failover"]["exactly_once"], false);
}
