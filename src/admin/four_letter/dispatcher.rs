//! The thread that receives every four-letter word. It answers the brief ones itself, and has the
//! others answered as listings.

use std::sync::Arc;
use std::{io, thread};

use crossbeam_channel::Receiver;
use tokio::sync::Semaphore;

use super::commands;
use super::commands::{WordCommand, WordQuery};
use crate::admin::answers::{Listing, TOO_MANY_READERS};
use crate::admin::monitor::Monitor;
use crate::host::descriptors::long_readers;
use crate::runtime::client_io::{WordReply, WordRequest};

struct Dispatcher {
    monitor: Arc<Monitor>,
    long_readers: Arc<Semaphore>,
}

/// `connections` is the share of the descriptors that words have.
pub fn spawn(monitor: Arc<Monitor>, requests: Receiver<WordRequest>, connections: usize) -> io::Result<()> {
    let long_readers = Semaphore::new(long_readers(connections)).into();
    let dispatcher = Arc::new(Dispatcher { monitor, long_readers });
    let serve = move || requests.iter().for_each(|request| dispatcher.take(request));
    thread::Builder::new().name("admin".into()).spawn(serve)?;
    Ok(())
}

impl Dispatcher {
    fn take(self: &Arc<Self>, WordRequest { word, argument, listener, reply }: WordRequest) {
        // ZooKeeper takes any other four bytes for an oversized frame, and just closes.
        let Some(word) = commands::find(word) else {
            return;
        };
        let query = WordQuery { argument, listener };
        if !commands::OWN_WORDS.contains(&word.name) && !self.monitor.settings.live().allows_word(word.name) {
            refuse(word, reply, "it is not in the whitelist");
        } else if word.is_brief {
            let mut text = Vec::new();
            if word.answer(&self.monitor, query, &mut text).is_ok() {
                reply.send_whole(text);
            }
        } else {
            let monitor = self.monitor.clone();
            let dispatcher = self.clone();
            self.monitor.listings.request(
                format!("the word {} on listener {listener}", word.name),
                move |out| word.answer(&monitor, query, out),
                move |made| match made {
                    Ok(listing) => dispatcher.send(word, listing, reply),
                    Err(reason) => refuse(word, reply, &reason),
                },
            );
        }
    }

    fn send(&self, word: &'static WordCommand, listing: Arc<Listing>, reply: WordReply) {
        if let Some(text) = listing.short() {
            return reply.send_whole(text);
        }
        let Ok(permit) = self.long_readers.clone().try_acquire_owned() else {
            return refuse(word, reply, TOO_MANY_READERS);
        };
        self.monitor.sender.spawn(async move {
            if let Err(error) = reply.send_chunks(listing.chunks()).await {
                tracing::debug!("the caller of {} did not get all of its reply: {error}", word.name);
            }
            drop(permit);
        });
    }
}

fn refuse(word: &WordCommand, reply: WordReply, reason: &str) {
    reply.send_whole(format!("{} is not executed because {reason}.\n", word.name).into());
}
