//! The threads that answer four-letter words. One thread receives every word and answers the brief
//! ones. Words that may wait for the caller or a disk go to worker threads, which exist only while
//! there is work.

use std::collections::VecDeque;
use std::io::{BufWriter, Write};
use std::sync::{Arc, Mutex};
use std::{io, thread};

use crossbeam_channel::Receiver;

use super::commands;
use super::commands::WordCommand;
use crate::admin::monitor::Monitor;
use crate::runtime::client_io::{WordReply, WordRequest};

const MAX_WORKERS: usize = 16;
const MAX_WAITING: usize = 256;
const CHUNK_BYTES: usize = 64 << 10;

struct Dispatcher {
    monitor: Arc<Monitor>,
    backlog: Mutex<WordQueue>,
}

#[derive(Default)]
struct WordQueue {
    waiting: VecDeque<(&'static WordCommand, WordRequest)>,
    workers: usize,
}

pub fn spawn(monitor: Arc<Monitor>, requests: Receiver<WordRequest>) -> io::Result<()> {
    let backlog = Mutex::default();
    let dispatcher = Arc::new(Dispatcher { monitor, backlog });
    let serve = move || requests.iter().for_each(|request| dispatcher.take(request));
    thread::Builder::new().name("admin".into()).spawn(serve)?;
    Ok(())
}

impl Dispatcher {
    fn take(self: &Arc<Self>, request: WordRequest) {
        // ZooKeeper takes any other four bytes for an oversized frame, and just closes.
        let Some(word) = commands::find(request.word) else {
            return;
        };
        let whitelist = &self.monitor.settings.whitelist;
        if word.name != commands::TROUBLE_WORD
            && !whitelist.iter().any(|name| name == "*" || name == word.name)
        {
            refuse(word, &request, "it is not in the whitelist");
        } else if word.is_brief {
            // Sending a single chunk never blocks.
            let mut reply = Vec::new();
            let _ = word.answer(&self.monitor, &request, &mut reply).and_then(|()| request.reply.send(reply));
        } else {
            self.queue(word, request);
        }
    }

    fn queue(self: &Arc<Self>, word: &'static WordCommand, request: WordRequest) {
        let mut backlog = self.backlog.lock().expect("a panic ends the process");
        if backlog.workers < MAX_WORKERS {
            let dispatcher = self.clone();
            let worker = thread::Builder::new().name("admin-worker".into());
            backlog.workers += usize::from(worker.spawn(move || dispatcher.work()).is_ok());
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

    fn answer(&self, word: &WordCommand, request: &WordRequest) {
        let mut out = BufWriter::with_capacity(CHUNK_BYTES, ChunkWriter(&request.reply));
        let written = word.answer(&self.monitor, request, &mut out);
        if let Err(error) = written.and_then(|()| out.flush()) {
            tracing::debug!("the caller of {} did not take its reply: {error}", word.name);
        }
        // Dropping the `BufWriter` itself would flush it, and so wait for the caller again.
        drop(out.into_parts());
    }
}

fn refuse(word: &WordCommand, request: &WordRequest, reason: &str) {
    let text = format!("{} is not executed because {reason}.\n", word.name);
    // A caller that has gone needs no answer.
    let _ = request.reply.send(text);
}

struct ChunkWriter<'a>(&'a WordReply);

impl Write for ChunkWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.send(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
