//! `ringkeeper doctor`: what an operator should change about a configuration, its data and its machine.

mod certificates;
mod checks;
mod data;
mod diagnosis;
mod disks;
mod machine;
mod ports;
mod running;
mod settings;
mod source;

pub use checks::{advice, examine};
pub use diagnosis::Severity;
