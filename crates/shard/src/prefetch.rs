//! Looks up the next few reads together, so that their cache misses overlap.

use proto::{OpCode, Reader};
use state::tree::{LookupHints, TreeView};

use super::connection::Conn;
use crate::request_queue::Work;

/// Once the hints are used up, makes more for the reads that the connection will answer next.
#[inline]
pub fn fill_hints<'a>(hints: &mut LookupHints<'a>, view: Option<&'a TreeView>, conn: &Conn, input: &[u8]) {
    let Some(view) = view.filter(|_| hints.left() == 0) else { return };
    if conn.has_local_head() {
        *hints = in_queue(view, conn);
    } else if conn.queue.is_empty() && !input.is_empty() {
        *hints = in_input(view, input);
    }
}

/// One hint for each of several connections' inputs, for its first request.
pub fn first_hints<'a, 'b>(
    view: Option<&'a TreeView>,
    inputs: impl ExactSizeIterator<Item = &'b [u8]>,
) -> LookupHints<'a> {
    match view.filter(|_| inputs.len() > 1) {
        Some(view) => {
            view.prefetch(inputs.map(|input| next_path(&mut Reader::new(input)).unwrap_or_default()))
        }
        None => LookupHints::default(),
    }
}

fn in_input<'a>(view: &'a TreeView, input: &[u8]) -> LookupHints<'a> {
    let mut frames = Reader::new(input);
    view.prefetch(std::iter::from_fn(|| next_path(&mut frames)))
}

fn in_queue<'a>(view: &'a TreeView, conn: &Conn) -> LookupHints<'a> {
    view.prefetch(conn.queue.iter().map_while(|queued| match &queued.work {
        Work::Read { body, .. } => path_to_read(queued.head.opcode, body),
        _ => None,
    }))
}

#[inline]
fn next_path<'a>(frames: &mut Reader<'a>) -> Option<&'a [u8]> {
    let mut frame = Reader::new(frames.buffer().ok()??);
    let _xid = frame.i32();
    let code = frame.i32().ok()?;
    path_to_read(OpCode::from_code(code)?, frame.rest())
}

fn path_to_read(opcode: OpCode, body: &[u8]) -> Option<&[u8]> {
    if opcode.reads_one_znode() { Reader::new(body).buffer().ok()? } else { None }
}
