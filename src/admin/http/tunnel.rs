//! Joins a caller's HTTP connection to a shard, once the reply's head has been sent.

use std::io;
use std::os::unix::net::UnixStream;

use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;

pub(super) struct Tunnel {
    pub caller: OnUpgrade,
    pub shard: UnixStream,
}

impl Tunnel {
    /// Ends when the shard closes its end, which the shard does to a silent caller too.
    pub async fn run(self) -> io::Result<()> {
        let caller = TokioIo::new(self.caller.await.map_err(io::Error::other)?);
        self.shard.set_nonblocking(true)?;
        let (mut from_shard, mut to_shard) = tokio::net::UnixStream::from_std(self.shard)?.into_split();
        let (mut from_caller, mut to_caller) = tokio::io::split(caller);
        // Dropping `to_shard` tells the shard that the caller has gone.
        let requests = tokio::spawn(async move { tokio::io::copy(&mut from_caller, &mut to_shard).await });
        let replies = tokio::io::copy(&mut from_shard, &mut to_caller).await;
        requests.abort();
        replies.map(drop)
    }
}
