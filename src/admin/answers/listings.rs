//! Makes each kind of listing on a thread of its own, one at a time. All callers that have asked by the
//! time a listing is begun share that listing, so a caller waits for two at most.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::io::Write;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::{io, mem, thread};

use super::spool::{Listing, Spool};

/// The error gives the cause and the remedy.
pub type ListingResult = Result<Arc<Listing>, String>;
type Deliver = Box<dyn FnOnce(ListingResult) + Send>;

pub struct Listings {
    spool: Arc<Spool>,
    /// Has an entry for each kind whose thread is running. Each caller has a connection, which bounds them.
    waiting: Mutex<HashMap<String, Vec<Deliver>>>,
}

impl Listings {
    pub fn new(data_dir: PathBuf) -> Arc<Self> {
        Arc::new(Self { spool: Spool::new(data_dir), waiting: Mutex::default() })
    }

    /// `write` must give the same text for all callers with this `kind`. `deliver` must not wait.
    pub fn request(
        self: &Arc<Self>,
        kind: String,
        write: impl Fn(&mut dyn Write) -> io::Result<()> + Send + Sync + 'static,
        deliver: impl FnOnce(ListingResult) + Send + 'static,
    ) {
        match self.waiting.lock().expect("a panic ends the process").entry(kind.clone()) {
            Entry::Occupied(mut callers) => return callers.get_mut().push(Box::new(deliver)),
            Entry::Vacant(callers) => drop(callers.insert(vec![Box::new(deliver)])),
        }
        let listings = self.clone();
        let work = Arc::new(move || {
            while let Some(callers) = listings.take_callers(&kind) {
                let made = listings.spool.store(&write).map(Arc::new).map_err(|error| error.to_string());
                callers.into_iter().for_each(|deliver| deliver(made.clone()));
            }
        });
        let shared = work.clone();
        if thread::Builder::new().name("admin-listing".into()).spawn(move || shared()).is_err() {
            work();
        }
    }

    fn take_callers(&self, kind: &str) -> Option<Vec<Deliver>> {
        let mut waiting = self.waiting.lock().expect("a panic ends the process");
        let callers = mem::take(waiting.get_mut(kind)?);
        if callers.is_empty() {
            waiting.remove(kind);
            return None;
        }
        Some(callers)
    }
}

#[cfg(test)]
mod tests {
    use crossbeam_channel::{bounded, unbounded};

    use super::*;

    #[test]
    fn callers_share_the_next_listing_and_wait_for_no_other_kind() {
        let listings = Listings::new(PathBuf::new());
        let (begin, begun) = bounded(0);
        let (finish, texts) = bounded::<&str>(0);
        let (deliver, delivered) = unbounded();
        let ask = |kind: &'static str| {
            let (begin, texts, deliver) = (begin.clone(), texts.clone(), deliver.clone());
            let write = move |out: &mut dyn Write| match kind {
                "slow" => out.write_all(begin.send(()).map(|()| texts.recv().unwrap()).unwrap().as_bytes()),
                _ => out.write_all(kind.as_bytes()),
            };
            listings.request(kind.into(), write, move |made| deliver.send(made.unwrap().short()).unwrap());
        };
        let next = || String::from_utf8(delivered.recv().unwrap().unwrap()).unwrap();
        ask("slow");
        begun.recv().unwrap();
        ["slow", "slow", "quick"].into_iter().for_each(ask);
        assert_eq!(next(), "quick");
        finish.send("early").unwrap();
        begun.recv().unwrap();
        finish.send("late").unwrap();
        assert_eq!([next(), next(), next()], ["early", "late", "late"]);
    }
}
