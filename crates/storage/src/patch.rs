//! Reading sound records out of logs that may be damaged, and filling a hole with another member's.

use std::path::PathBuf;

use bytes::Bytes;
use proto::Zxid;

use super::disk::Access;
use super::error::Result;
use super::files::{Files, HistoryFile, LOG_DRAFT};
use super::log_format::{END_OF_RECORD, LogReader, LogRecord, file_header, len_without_zeros, record_prefix};

/// What the logs hold beyond a point.
#[derive(Default)]
pub(super) struct SurvivingRecords {
    /// The first sound record.
    pub first: Option<RecordLocation>,
    /// The last sound record, or the name of a later log that is not blank.
    pub last: Zxid,
    /// Whether damage follows the last sound record, so that there may have been more.
    pub ends_in_damage: bool,
}

pub(super) struct RecordLocation {
    pub zxid: Zxid,
    log: PathBuf,
    offset: usize,
}

impl Files {
    /// The logs that may hold records above `after`.
    pub(super) fn logs_after(&self, after: Zxid) -> Result<Vec<HistoryFile>> {
        let mut logs = self.logs()?;
        Ok(logs.split_off(logs.iter().rposition(|log| log.zxid.0 - 1 <= after.0).unwrap_or(0)))
    }

    pub(super) fn surviving_records_after(&self, after: Zxid) -> Result<SurvivingRecords> {
        let mut surviving = SurvivingRecords::default();
        for log in self.logs_after(after)? {
            let file = self.read(&log.path)?;
            let mut reader = LogReader::past_header(&log.path, &file);
            for record in reader.sound_records().filter(|record| record.zxid > after) {
                surviving.first.get_or_insert_with(|| RecordLocation {
                    zxid: record.zxid,
                    log: log.path.clone(),
                    offset: record.offset,
                });
                surviving.last = surviving.last.max(record.zxid);
            }
            surviving.ends_in_damage = reader.tail().is_err();
            if surviving.ends_in_damage {
                surviving.last = surviving.last.max(log.zxid);
            }
        }
        Ok(surviving)
    }

    /// The txns that certainly follow `after` one by one, up to `through` or about `bytes_max`.
    /// The logs may be written meanwhile.
    pub(super) fn read_consecutive(
        &self,
        after: Zxid,
        through: Zxid,
        bytes_max: u64,
    ) -> Result<Vec<(Zxid, Bytes)>> {
        let (mut txns, mut last, mut bytes) = (Vec::new(), after, 0);
        for log in self.logs_after(after)?.iter().take_while(|log| log.zxid <= through) {
            let file = self.read_copy(&log.path)?;
            let mut reader = LogReader::past_header(&log.path, &file);
            // ZooKeeper's logs may hide a gap, or a discarded branch, where the epoch changes.
            let mut previous = reader.predecessor(log.zxid).map(|zxid| (zxid, reader.offset()));
            while let Some(record) = reader.next().or_else(|| {
                previous = previous.map(|previous| past_flipped_record(&reader, previous));
                reader.sound_records().next()
            }) {
                if record.zxid > last {
                    if record.zxid.0 - 1 != last.0 && previous != Some((last, record.offset)) {
                        return Ok(txns);
                    }
                    txns.push((record.zxid, Bytes::copy_from_slice(record.txn)));
                    last = record.zxid;
                    bytes += record.txn.len() as u64;
                    if last >= through || bytes > bytes_max {
                        return Ok(txns);
                    }
                }
                previous = previous.map(|_| (record.zxid, record.end()));
            }
        }
        Ok(txns)
    }

    /// Makes one log of `txns`, which follow `after`, and of the sound records that come next.
    pub(super) fn patch(&self, after: Zxid, txns: &[(Zxid, Bytes)]) -> Result<()> {
        self.prepare_dirs()?;
        let mut pieces = vec![Bytes::copy_from_slice(&file_header(after))];
        for (_, txn) in txns {
            pieces.push([&record_prefix(txn)[..], txn, &[END_OF_RECORD]].concat().into());
        }
        let next = self.surviving_records_after(after)?.first;
        if let Some(next) = &next {
            let rest = self.read_copy(&next.log)?.slice(next.offset..);
            pieces.push(rest.slice(..len_without_zeros(&rest)));
        }
        let (fetched, held) = (txns.iter().map(|&(zxid, _)| zxid), next.map(|next| next.zxid));
        let mut zxids = fetched.chain(held);
        let Some(first) = zxids.next() else { return Ok(()) };
        let (last, path, draft) =
            (zxids.last().unwrap_or(first), self.log_path(first), self.log_dir.join(LOG_DRAFT));
        self.write_whole(&draft, &[&pieces.concat()], Access::Cached)?;

        // The new log is in place before any sound record leaves the old ones.
        let round = self.new_round()?;
        if self.exists(&path)? {
            round.save(&path, &[&self.read(&path)?])?;
        }
        self.rename(&draft, &path)?;
        let logs = self.logs()?;
        round.take(logs.iter().filter(|log| after < log.zxid && log.zxid <= last && log.path != path))?;
        match logs.iter().rfind(|log| log.zxid <= after) {
            Some(log) => self.cut_log_after(log, after, &self.new_round()?),
            None => Ok(()),
        }
    }
}

/// A damaged record can still show which txn ended an epoch. `previous` is a zxid, and where its record ends.
fn past_flipped_record(reader: &LogReader<'_>, previous: (Zxid, usize)) -> (Zxid, usize) {
    // No one bit makes the first zxid of a later epoch look like such a zxid.
    let is_next = |it: &LogRecord<'_>| it.zxid.counter() > 1 && (Zxid(it.zxid.0 - 1), it.offset) == previous;
    reader.flipped_record().filter(is_next).map_or(previous, |it| (it.zxid, it.end()))
}
