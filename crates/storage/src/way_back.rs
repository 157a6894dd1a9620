//! The markers of the way back to ZooKeeper 3.4.

use proto::release::WayBack;

use super::Compression;
use super::error::Result;
use super::files::Files;

const OPEN: &str = "ringkeeper.way-back-open";
const CLOSED: &str = "ringkeeper.way-back-closed";

impl Files {
    pub(super) fn read_way_back(&self) -> Result<WayBack> {
        Ok(match (self.has_marker(CLOSED)?, self.has_marker(OPEN)?) {
            (true, _) => WayBack::Closed,
            (false, true) => WayBack::Open,
            (false, false) => WayBack::Unneeded,
        })
    }

    pub(super) fn save_way_back(&self, way_back: WayBack) -> Result<()> {
        self.prepare_dirs()?;
        match way_back {
            WayBack::Unneeded => Ok(()),
            WayBack::Open => self.set_marker(OPEN),
            WayBack::Closed => {
                self.set_marker(CLOSED).and_then(|()| self.remove(&self.snapshot_dir.join(OPEN)))
            }
        }
    }

    /// For the next snapshot. 3.4 would pass over a compressed one, and start without its znodes.
    pub(super) fn compression(&self) -> Result<Compression> {
        let wanted = self.settings.compression;
        Ok(if wanted != Compression::None && self.read_way_back()? == WayBack::Open {
            Compression::None
        } else {
            wanted
        })
    }
}
