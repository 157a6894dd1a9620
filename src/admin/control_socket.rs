//! The file of the control socket: how a server makes it, and how a command reaches it.

use std::io::ErrorKind;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use rustix::fs::{Mode, OFlags};
use socket2::{Domain, SockAddr, Socket, Type};

const NAME: &str = "ringkeeper.sock";
const BACKLOG: i32 = 128;
/// A stopping server unlocks its data directory a moment before it closes its socket.
const STALE_TIMEOUT: Duration = Duration::from_secs(2);
const RETRY_INTERVAL: Duration = Duration::from_millis(20);

/// Removes the socket's file when dropped.
pub struct SocketFile {
    path: PathBuf,
    /// The path may later name another server's socket, which must not be removed.
    identity: FileId,
}

#[derive(PartialEq)]
struct FileId {
    device: u64,
    inode: u64,
}

pub fn path(data_dir: &Path) -> PathBuf {
    data_dir.join(NAME)
}

/// Replaces the socket of a dead server, and never that of a live one.
pub fn bind(data_dir: &Path) -> io::Result<(UnixListener, SocketFile)> {
    let path = path(data_dir);
    remove_stale(data_dir)?;
    let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    // Linux creates the socket's file with this mode, so the file is never open to other users.
    rustix::fs::fchmod(&socket, Mode::RUSR | Mode::WUSR)?;
    with_address(data_dir, |address| socket.bind(address))?;
    let file = SocketFile { identity: identity(&path)?, path };
    socket.listen(BACKLOG)?;
    Ok((socket.into(), file))
}

pub fn connect(data_dir: &Path, timeout: Duration) -> io::Result<UnixStream> {
    let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    // This also bounds the wait for a place in a full backlog.
    socket.set_write_timeout(Some(timeout))?;
    loop {
        match with_address(data_dir, |address| socket.connect(address)) {
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            result => return result.map(|()| socket.into()),
        }
    }
}

/// Whether an error of [`connect`] means that no server has the socket.
pub fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::ConnectionRefused)
}

fn remove_stale(data_dir: &Path) -> io::Result<()> {
    let path = path(data_dir);
    let deadline = Instant::now() + STALE_TIMEOUT;
    loop {
        match path.symlink_metadata() {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            Err(error) => return Err(error),
            // Some programs copy a socket as an empty file.
            Ok(found) if found.file_type().is_socket() || found.is_file() && found.len() == 0 => {}
            Ok(_) => return Err(io::Error::other("something else has that name")),
        }
        match connect(data_dir, RETRY_INTERVAL) {
            Ok(_) => {}
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::NotFound) => {}
            // A socket that denies access was left by another user, such as root on a trial run.
            Err(error) if is_absent(&error) || error.kind() == ErrorKind::PermissionDenied => {
                return fs::remove_file(&path);
            }
            Err(error) => return Err(error),
        }
        if Instant::now() > deadline {
            return Err(io::Error::new(ErrorKind::AddrInUse, "another server answers there"));
        }
        thread::sleep(RETRY_INTERVAL);
    }
}

/// A socket address holds 107 bytes of path. A longer path goes through a descriptor of the directory.
fn with_address(data_dir: &Path, act: impl FnOnce(&SockAddr) -> io::Result<()>) -> io::Result<()> {
    if let Ok(address) = SockAddr::unix(path(data_dir)) {
        return act(&address);
    }
    let dir = rustix::fs::open(data_dir, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
    act(&SockAddr::unix(format!("/proc/self/fd/{}/{NAME}", dir.as_raw_fd()))?)
}

fn identity(path: &Path) -> io::Result<FileId> {
    path.symlink_metadata().map(|found| FileId { device: found.dev(), inode: found.ino() })
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        if identity(&self.path).is_ok_and(|found| found == self.identity) {
            // If this fails, the next start removes the file.
            let _ = fs::remove_file(&self.path);
        }
    }
}
