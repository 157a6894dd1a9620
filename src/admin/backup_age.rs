//! How old the continuous backup is. The moment that it has reached is the modification time of an empty
//! file, which outlasts a restart and takes no room on a full disk.

use std::fs::File;
use std::io;
use std::path::Path;
use std::time::{Duration, SystemTime};

const NAME: &str = "ringkeeper.backup-age";

/// Without `reached`, a backup has only begun. If it is the first, its age counts from now.
pub fn note(data_dir: &Path, reached: Option<SystemTime>) -> io::Result<()> {
    let file = File::options().append(true).create(true).open(data_dir.join(NAME))?;
    reached.map_or(Ok(()), |reached| file.set_modified(reached))
}

/// `None` if no backup has ever followed this server.
pub fn read(data_dir: &Path) -> Option<Duration> {
    let reached = data_dir.join(NAME).metadata().ok()?.modified().ok()?;
    Some(reached.elapsed().unwrap_or_default())
}
