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
pub use http::HttpSettings;
pub use http::PortKind;
pub use http::PortSecurity;
pub use http::serve_control_socket;
pub use http::serve_port;
pub use monitor::Monitor;
pub use monitor::Settings;
pub use summary::ServerSummary;
pub use words::TROUBLE_PREFIX;
pub use words::TROUBLE_WORD;
