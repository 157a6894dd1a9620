//! `ringkeeper.progress`: how far this server's history is known to reach. Without it, a lost end of
//! the log could not be told from one that was never written.

use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};

use bytes::BufMut;
use proto::{DecodeError, Epoch, HistoryId, Put, Reader, Zxid};

use super::disk::{DiskFile, SECTOR};
use super::error::{IoContext, Result};

const MAGIC: &[u8; 8] = b"RKPROG\0\x01";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct ProgressRecord {
    /// The log was on disk through here.
    pub durable: Zxid,
    /// At most `durable`.
    pub committed: Zxid,
    /// The name of the last log that was begun.
    pub newest_log: Option<Zxid>,
    /// The server stopped in good order, so nothing was logged after `durable`.
    pub is_clean: bool,
    pub is_member: bool,
    /// Each is written here before its own file.
    pub accepted_epoch: Epoch,
    pub current_epoch: Epoch,
    pub history: HistoryId,
    /// From `Files::log_dir_name`.
    pub log_dir: String,
}

/// The record and its open file, which jobs on several threads update.
#[derive(Default)]
pub(super) struct ProgressFile(Mutex<ProgressFileState>);

#[derive(Default)]
struct ProgressFileState {
    /// `None` while a member that has lost data has no record. A new record would hide the loss.
    record: Option<ProgressRecord>,
    /// Overwriting in place changes no metadata, and needs no free space.
    file: Option<Arc<dyn DiskFile>>,
}

impl ProgressFile {
    fn state(&self) -> MutexGuard<'_, ProgressFileState> {
        self.0.lock().expect("a panic ends the process")
    }

    pub fn get(&self) -> Option<ProgressRecord> {
        self.state().record.clone()
    }

    /// Sets the record that later updates start from. Writes nothing.
    pub fn set(&self, record: Option<ProgressRecord>) {
        self.state().record = record;
    }

    /// Durably, unless there is no record to change. The first update has `create` make the file at `path`.
    pub fn update(
        &self,
        path: &Path,
        change: impl FnOnce(&mut ProgressRecord),
        create: impl FnOnce(&[u8]) -> Result<Arc<dyn DiskFile>>,
    ) -> Result<()> {
        let ProgressFileState { record, file } = &mut *self.state();
        let Some(record) = record else { return Ok(()) };
        change(record);
        // Twice, so that one damaged sector loses nothing.
        let copies = record.encode().repeat(2);
        match file {
            Some(file) => file.write_at(&copies, 0, true).io_context("write to", path),
            None => create(&copies).map(|created| *file = Some(created)),
        }
    }
}

impl ProgressRecord {
    fn encode(&self) -> Vec<u8> {
        let mut sector = MAGIC.to_vec();
        [self.durable, self.committed, self.newest_log.unwrap_or_default()]
            .iter()
            .for_each(|zxid| sector.put_i64(zxid.0));
        sector.put_bool(self.is_clean);
        sector.put_bool(self.is_member);
        sector.put_u32(self.accepted_epoch.0);
        sector.put_u32(self.current_epoch.0);
        self.history.encode(&mut sector);
        sector.put_text(&self.log_dir);
        sector.resize(SECTOR - 4, 0);
        sector.put_u32(crc32fast::hash(&sector));
        sector
    }

    pub fn from_sector(sector: &[u8]) -> Option<Self> {
        let (body, checksum) = sector.split_last_chunk()?;
        let fields = body.strip_prefix(MAGIC).filter(|_| crc32fast::hash(body).to_be_bytes() == *checksum)?;
        Self::decode(&mut Reader::new(fields)).ok()
    }

    fn decode(input: &mut Reader<'_>) -> Result<Self, DecodeError> {
        Ok(Self {
            durable: Zxid(input.i64()?),
            committed: Zxid(input.i64()?),
            newest_log: Some(Zxid(input.i64()?)).filter(|&zxid| zxid > Zxid::ZERO),
            is_clean: input.bool()?,
            is_member: input.bool()?,
            accepted_epoch: Epoch(input.i32()? as u32),
            current_epoch: Epoch(input.i32()? as u32),
            history: HistoryId::decode(input)?,
            log_dir: input.text()?.into_owned(),
        })
    }

    /// The start of an epoch stands for a history of unknown length, so only a txn can count as committed.
    pub fn advance(&mut self, durable: Zxid, committed: Zxid) {
        self.durable = durable;
        self.committed =
            self.committed.max(Some(committed.min(durable)).filter(|it| it.is_txn()).unwrap_or_default());
    }

    /// Call this before the history above `last` is taken away.
    pub fn truncate(&mut self, last: Zxid) {
        self.durable = self.durable.min(last);
        self.newest_log = None;
        self.is_clean = false;
    }
}
