//! The thread that feeds long answers to their readers. It may wait for the disk, so it serves no probe.

use std::{future, io, thread};

use tokio::runtime;

pub const TOO_MANY_READERS: &str =
    "too many callers are reading long answers; ask later, or raise the limit on open files";

pub struct AnswerSender(runtime::Handle);

impl AnswerSender {
    pub fn start() -> io::Result<Self> {
        let runtime = runtime::Builder::new_current_thread().build()?;
        let handle = runtime.handle().clone();
        thread::Builder::new()
            .name("admin-sender".into())
            .spawn(move || runtime.block_on(future::pending::<()>()))?;
        Ok(Self(handle))
    }

    pub fn spawn(&self, send: impl Future<Output = ()> + Send + 'static) {
        self.0.spawn(send);
    }
}
