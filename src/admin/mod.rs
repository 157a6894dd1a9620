//! What operators ask of a running server. `monitor` and `readings` gather facts, in no format;
//! the rest spell them for the four-letter words, HTTP, Prometheus and the status page.

mod alarms;
pub mod control_socket;
mod desk;
mod exposition;
mod http;
mod java;
mod listings;
mod metrics;
mod monitor;
mod page;
mod readings;
mod summary;
mod words;

pub use alarms::watch as watch_alarms;
pub use desk::spawn;
pub use http::{Guard, HttpSettings, Site, serve_control_socket, serve_port};
pub use monitor::{Monitor, Settings};
pub use summary::Summary;
pub use words::{TROUBLE_PREFIX, TROUBLE_WORD};
