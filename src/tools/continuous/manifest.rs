//! What the names of a backup's snapshots and logs do not say.

use anyhow::{Context, Result, ensure};
use proto::Zxid;
use serde::{Deserialize, Serialize};

use crate::admin::history::{HistoryName, zxid_in_hex};
use crate::tools::object_store::ObjectStore;

pub const NAME: &str = "backup.json";
const FORMAT: u32 = 1;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    format: u32,
    pub history: HistoryName,
    /// `None` after a clean stop.
    pub writer: Option<String>,
    /// Changes with each write, which shows that the writer lives.
    pub renewals: u64,
    /// Where the logs end before each gap, and last of all where they end now.
    pub ends: Vec<End>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct End {
    #[serde(with = "zxid_in_hex")]
    pub zxid: Zxid,
    /// The server had committed nothing later by this time.
    pub complete_until_ms: i64,
}

impl Manifest {
    pub fn new(history: HistoryName) -> Self {
        Self { format: FORMAT, history, writer: None, renewals: 0, ends: Vec::new() }
    }

    pub fn read(store: &ObjectStore) -> Result<Option<Self>> {
        let Some(bytes) = store.get(NAME)? else { return Ok(None) };
        let manifest: Self =
            serde_json::from_slice(&bytes).with_context(|| format!("{NAME} in {store} is damaged"))?;
        ensure!(manifest.format == FORMAT, "{store} was written by a later ringkeeper");
        Ok(Some(manifest))
    }

    pub fn write(&self, store: &ObjectStore) -> Result<()> {
        store.put(NAME, &serde_json::to_vec_pretty(self)?[..])
    }

    pub fn end(&self) -> Option<End> {
        self.ends.last().copied()
    }
}
