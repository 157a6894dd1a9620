//! What it costs to take the commonest messages apart and to put them together.

use divan::{Bencher, black_box};
use proto::txn::{Change, Txn, TxnHeader};
use proto::write::{ANY_VERSION, Create, Write};
use proto::{Acl, OpCode, Put, Stat};
use ringkeeper::host::allocator::Allocator;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

const PATH: &str = "/services/search/instance-0042";
const DATA: Option<&[u8]> = Some(&[7; 100]);

fn main() {
    divan::main();
}

fn set_data() -> Write<'static> {
    Write::SetData { path: PATH.into(), data: DATA, version: ANY_VERSION }
}

fn txn() -> Txn<'static> {
    let change = Change::SetData { path: PATH.into(), data: DATA, version: 3 };
    Txn { header: TxnHeader::default(), change, digest: Some(1) }
}

fn bench_decoding(bencher: Bencher<'_, '_>, write: &Write<'_>) {
    let (opcode, mut body) = (write.opcode(), Vec::new());
    write.encode(&mut body);
    bencher.bench_local(|| Write::decode(black_box(opcode), black_box(&body)).unwrap());
}

fn bench_encoding(bencher: Bencher<'_, '_>, encode: impl Fn(&mut Vec<u8>)) {
    let mut out = Vec::new();
    bencher.bench_local(|| {
        out.clear();
        encode(black_box(&mut out));
    });
}

#[divan::bench]
fn decode_set_data(bencher: Bencher<'_, '_>) {
    bench_decoding(bencher, &set_data());
}

#[divan::bench]
fn decode_create(bencher: Bencher<'_, '_>) {
    let (opcode, acl) = (OpCode::Create, Acl::OPEN.into());
    let create = Create { opcode, path: PATH.into(), data: DATA, acl, flags: 0, ttl_ms: -1 };
    bench_decoding(bencher, &Write::Create(create));
}

#[divan::bench]
fn decode_multi_of_ten(bencher: Bencher<'_, '_>) {
    bench_decoding(bencher, &Write::Multi(vec![set_data(); 10]));
}

#[divan::bench]
fn encode_data_and_stat(bencher: Bencher<'_, '_>) {
    let stat = Stat::default();
    bench_encoding(bencher, |out| {
        out.put_framed(|out| {
            out.put_buffer(black_box(DATA));
            black_box(&stat).encode(out);
        });
    });
}

#[divan::bench]
fn encode_txn(bencher: Bencher<'_, '_>) {
    let txn = txn();
    bench_encoding(bencher, |out| black_box(&txn).encode(out));
}

#[divan::bench]
fn decode_txn(bencher: Bencher<'_, '_>) {
    let mut bytes = Vec::new();
    txn().encode(&mut bytes);
    bencher.bench_local(|| Txn::decode(black_box(&bytes)).unwrap());
}
