//! The threads that answer four-letter words. One takes every word and answers the brief ones.
//! Those that may wait on a caller or a disk go to workers, which exist only while there is work.

use std::collections::VecDeque;
use std::io::{
    BufWriter, Write, {self},
};
use std::sync::{Arc, Mutex};
use std::thread;

use crossbeam_channel::Receiver;

use super::monitor::Monitor;
use super::words::{
    Word, {self},
};
use crate::runtime::client_io::admin_queries::{WordReply, WordRequest};

const MAX_WORKERS: usize = 16;
const MAX_WAITING: usize = 256;
const CHUNK_BYTES: usize = 64 << 10;

struct Desk {
    monitor: Arc<Monitor>,
    backlog: Mutex<Backlog>,
}

#[derive(Default)]
struct Backlog {
    waiting: VecDeque<(&'static Word, WordRequest)>,
    workers: usize,
}

pub fn spawn(monitor: Arc<Monitor>, requests: Receiver<WordRequest>) -> io::Result<()> {
    let backlog = Mutex::default();
    let desk = Arc::new(Desk { monitor, backlog });
    let serve = move || requests.iter().for_each(|request| desk.take(request));
    thread::Builder::new().name("admin".into()).spawn(serve)?;
    Ok(())
}

impl Desk {
    fn take(self: &Arc<Self>, request: WordRequest) {
        // ZooKeeper takes any other four bytes for an oversized frame, and just closes.
        let Some(word) = words::find(request.word) else {
            return;
        };
        let whitelist = &self.monitor.settings.whitelist;
        if word.name != words::TROUBLE_WORD && !whitelist.iter().any(|name| name == "*" || name == word.name)
        {
            refuse(word, &request, "it is not in the whitelist");
        } else if word.is_brief {
            // One chunk never waits for the caller.
            let mut reply = Vec::new();
            let _ = word.answer(&self.monitor, &request, &mut reply).and_then(|()| request.reply.send(reply));
        } else {
            self.queue(word, request);
        }
    }

    fn queue(self: &Arc<Self>, word: &'static Word, request: WordRequest) {
        let mut backlog = self.backlog.lock().expect("a panic ends the process");
        if backlog.workers < MAX_WORKERS {
            let desk = self.clone();
            let worker = thread::Builder::new().name("admin-worker".into());
            backlog.workers += usize::from(worker.spawn(move || desk.work()).is_ok());
        }
        if backlog.workers == 0 || backlog.waiting.len() == MAX_WAITING {
            return refuse(word, &request, "too many words are waiting");
        }
        backlog.waiting.push_back((word, request));
    }

    fn work(&self) {
        loop {
            let mut backlog = self.backlog.lock().expect("a panic ends the process");
            let Some((word, request)) = backlog.waiting.pop_front() else {
                backlog.workers -= 1;
                return;
            };
            drop(backlog);
            self.answer(word, &request);
        }
    }

    fn answer(&self, word: &Word, request: &WordRequest) {
        let mut out = BufWriter::with_capacity(CHUNK_BYTES, Chunks(&request.reply));
        let written = word.answer(&self.monitor, request, &mut out);
        if let Err(error) = written.and_then(|()| out.flush()) {
            tracing::debug!("the caller of {} did not take its reply: {error}", word.name);
        }
        // Dropping the writer whole would wait for the caller once more.
        drop(out.into_parts());
    }
}

fn refuse(word: &Word, request: &WordRequest, reason: &str) {
    let text = format!("{} is not executed because {reason}.\n", word.name);
    // A caller that has gone needs no answer.
    let _ = request.reply.send(text);
}

struct Chunks<'a>(&'a WordReply);

impl Write for Chunks<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.send(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
