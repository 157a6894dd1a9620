//! Streams of committed txns, for `tail` and `backup --follow`. They are read from the log files, so
//! they cost the sequencer only a question now and then, and a slow reader costs no memory.

mod changes;
mod ephemerals;
mod leader_syncs;
mod lines;
mod log_cursor;
mod stream;
mod txn_time;

pub use lines::{
    ChangingTxn, FaultReason, HistoryName, JSON_LINES_TYPE, Mark, StreamFault, StreamLine, ZnodeChange,
    zxid_in_hex,
};
pub(super) use stream::{StreamRequest, TxnStream, name_of};
pub(super) use txn_time::time_of;
