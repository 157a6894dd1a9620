//! How clients and peers prove who they are.

pub mod sasl;
pub(crate) mod tls;
