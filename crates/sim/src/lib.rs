//! A deterministic simulator: the real sequencer, replica, store and shards on a virtual clock, between
//! models of the network, the disks and the clients. All choices come from one seed.
#![cfg(test)]
#![forbid(unsafe_code)]

mod checker;
mod client;
mod damage;
mod event_queue;
mod faults;
mod final_checks;
mod ids;
mod layout;
mod model;
mod net;
mod op;
mod reply_checks;
mod scenarios;
mod seeds;
mod server;
mod shards;
mod sim;
mod stories;
mod stream_checks;
mod transfers;
mod turn;
