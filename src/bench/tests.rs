use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use bytes::BufMut;
use proto::{ErrorCode, OpCode, Put, Reader, Stat};
use serde_json::{Value, json};

use super::failover::ExpectedZnode;
use super::measurements::TimedOperation;
use super::schedule::SendSchedule;
use super::*;

const MS: Duration = Duration::from_millis(1);

fn plan(workload: Workload, rate: Option<u32>) -> BenchPlan {
    BenchPlan {
        client: crate::client::ConnectOptions::new("127.0.0.1:1".parse().unwrap()),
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
        replay: None,
    }
}

fn json_of(plan: &BenchPlan, measurements: &Measurements) -> Value {
    serde_json::to_value(BenchReport::new(plan, measurements)).unwrap()
}

#[test]
fn threads_interleave_into_one_even_schedule_without_drift() {
    let start = Instant::now();
    let mut times = Vec::new();
    for thread in 0..3 {
        let mut schedule = SendSchedule::new(start, 7, thread, 3);
        for _ in 0..7001 {
            times.push(schedule.due() - start);
            schedule.advance();
        }
    }
    times.sort();
    assert!(times.windows(2).all(|pair| (pair[1] - pair[0]).as_micros() == 142_857));
    assert_eq!(times[21_000], Duration::from_secs(3000));
}

fn znode_with_second_write_in_doubt() -> ExpectedZnode {
    let mut expected = ExpectedZnode::default();
    expected.sent(1);
    expected.acknowledged(1).unwrap();
    expected.sent(2);
    expected
}

#[test]
fn each_acknowledgement_must_add_one_to_the_version() {
    for (version, expected_result) in
        [(1, Err(BenchFault::LostWrite)), (2, Ok(())), (3, Err(BenchFault::RepeatedWrite))]
    {
        assert_eq!(znode_with_second_write_in_doubt().acknowledged(version), expected_result);
    }
}

#[test]
fn a_write_in_doubt_may_be_applied_once_or_not_at_all() {
    for (serial, version, expected_result) in [
        (1, 1, Ok(())),
        (2, 2, Ok(())),
        (2, 3, Err(BenchFault::RepeatedWrite)),
        (1, 2, Err(BenchFault::RepeatedWrite)),
        (2, 1, Err(BenchFault::LostWrite)),
        (0, 0, Err(BenchFault::LostWrite)),
        (9, 1, Err(BenchFault::LostWrite)),
    ] {
        let mut expected = znode_with_second_write_in_doubt();
        assert_eq!(
            expected.observed(Some(serial), version),
            expected_result,
            "serial {serial}, version {version}"
        );
        expected.sent(3);
        assert_eq!(expected.acknowledged(version + 1), Ok(()), "one fault is counted once");
    }
}

#[test]
fn the_report_adds_up_the_threads() {
    let mut total = Measurements::default();
    for operation in [TimedOperation::Read, TimedOperation::Write] {
        let mut measurements =
            Measurements { operations: 100, measured: 2000 * MS, ..Measurements::default() };
        let base = if operation == TimedOperation::Read { 0 } else { 1000 };
        (1..=100).for_each(|step| measurements.record(operation, Duration::from_nanos(base + step * 10)));
        measurements.count(BenchFault::Code(ErrorCode::NoNode), 2);
        total.merge(measurements);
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
        let measurements =
            Measurements { cpu_share, sent_late, operations, measured: 1000 * MS, ..Measurements::default() };
        BenchReport::new(&plan(Workload::Read, Some(1000)), &measurements).warnings().concat()
    };
    assert_eq!(warnings(0.5, 10, 990), "");
    assert!(warnings(0.97, 0, 1000).contains("97% of a core"));
    assert!(warnings(0.5, 11, 1000).contains("fell behind"));
    assert!(warnings(0.5, 0, 500).contains("only 50%"));
}

#[test]
fn exactly_once_is_claimed_only_after_the_final_read() {
    let expected_result = |measurements| {
        json_of(&plan(Workload::Failover, None), &measurements)["failover"]["exactly_once"].clone()
    };
    assert_eq!(expected_result(Measurements::default()), true);
    assert_eq!(expected_result(Measurements { unverified: 1, ..Measurements::default() }), Value::Null);
    assert_eq!(
        expected_result(Measurements {
            faults: [(BenchFault::LostWrite, 1)].into(),
            ..Measurements::default()
        }),
        false
    );
}

/// Spoils the reply to the getData or setData with this xid.
type ReplyFault = fn(xid: i32, reply: &mut Vec<u8>);

fn serve(mut stream: TcpStream, fault: ReplyFault) -> std::io::Result<()> {
    let mut data = vec![0; 8];
    let mut version = 0;
    for is_handshake in std::iter::once(true).chain(std::iter::repeat(false)) {
        let mut prefix = [0; 4];
        stream.read_exact(&mut prefix)?;
        let mut request = vec![0; u32::from_be_bytes(prefix) as usize];
        stream.read_exact(&mut request)?;
        let mut input = Reader::new(&request);
        let xid = input.i32().unwrap();
        let opcode = OpCode::from_code(input.i32().unwrap());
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
                data = input.buffer().unwrap().unwrap().to_vec();
                version += 1;
            }
            Stat { version, ..Stat::default() }.encode(&mut reply);
            fault(xid, &mut reply);
        } else {
            reply.put_bytes(0, 12);
        }
        let mut frame = Vec::new();
        frame.put_buffer(Some(&reply));
        stream.write_all(&frame)?;
    }
    Ok(())
}

fn run_against(mut plan: BenchPlan, fault: ReplyFault) -> Value {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    plan.client.servers = listener.local_addr().unwrap().to_string().parse().unwrap();
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            stream.set_nodelay(true).unwrap();
            thread::spawn(move || serve(stream, fault));
        }
    });
    serde_json::to_value(run(&plan, &AtomicBool::new(false)).unwrap()).unwrap()
}

#[test]
fn wrong_replies_are_errors_and_not_operations() {
    let cases: [(&str, ReplyFault); 4] = [
        ("OutOfOrder", |_, reply| reply[3] += 1),
        ("NoNode", |_, reply| reply[12..16].copy_from_slice(&(-101_i32).to_be_bytes())),
        ("WrongValueSize", |_, reply| reply[19] = 7),
        ("Malformed", |_, reply| reply.truncate(40)),
    ];
    for (kind, fault) in cases {
        let report = run_against(BenchPlan { duration: 500 * MS, ..plan(Workload::Read, None) }, fault);
        assert_eq!(report["errors_by_kind"], json!({kind: report["errors"]}));
        assert_eq!(report["operations"], 0, "{kind}");
    }
}

#[test]
fn an_open_loop_charges_a_stall_to_every_request_that_it_held_up() {
    let stall: ReplyFault = |xid, _| thread::sleep(if xid == 1 { 300 * MS } else { Duration::ZERO });
    let report =
        run_against(BenchPlan { depth: 1, duration: 1500 * MS, ..plan(Workload::Read, Some(200)) }, stall);
    // Of 300 requests, 40 were due at least 100 ms before the stall ended. Only one was in flight.
    assert!(report["latency_us"]["read"]["p90"].as_f64().unwrap() > 100_000.0, "{report}");
}

#[test]
fn failover_notices_a_server_that_applies_a_write_twice() {
    let plan = BenchPlan { duration: 1000 * MS, ..plan(Workload::Failover, Some(100)) };
    // Every Stat has a version that is one too high.
    let report = run_against(plan, |_, reply| *reply.iter_mut().nth_back(32).unwrap() += 1);
    assert_eq!(report["errors_by_kind"], json!({"RepeatedWrite": 1}));
    assert_eq!(report["failover"]["exactly_once"], false);
}
