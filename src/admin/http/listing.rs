//! The reply to a command that may list very much.

use std::sync::Arc;

use hyper::StatusCode;

use super::reply::{CommandError, CommandResult, HttpBody, HttpReply, JSON_TYPE, LongBody, command_json};
use crate::admin::monitor::{Monitor, Overview};
use crate::admin::text::NOT_SERVING;

pub(super) fn reply(
    monitor: &Arc<Monitor>,
    name: &'static str,
    report: for<'a> fn(&'a Monitor, &Overview) -> CommandResult<'a>,
) -> Result<HttpReply<'static>, CommandError> {
    let source = monitor.clone();
    let (deliver, delivered) = crossbeam_channel::bounded(1);
    monitor.listings.request(
        format!("the command {name}"),
        move |out| {
            let overview = source.overview().ok_or_else(|| CommandError::plain(NOT_SERVING));
            command_json(name, overview.and_then(|overview| report(&source, &overview))).write(out)
        },
        move |made| drop(deliver.send(made)),
    );
    let made = delivered.recv().expect("every request for a listing is answered");
    let listing = made.map_err(|reason| CommandError::new(StatusCode::SERVICE_UNAVAILABLE, reason))?;
    if let Some(text) = listing.short() {
        return Ok(HttpReply::new(JSON_TYPE, move |out| out.write_all(&text)));
    }
    let body = LongBody { len: listing.len, chunks: Box::new(listing.chunks()), holds_descriptor: false };
    Ok(HttpReply::with_body(JSON_TYPE, HttpBody::Long(body)))
}
