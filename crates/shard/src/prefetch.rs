//! Looks up the next few reads together, so that their cache misses overlap.

use proto::{OpCode, Reader};
use state::tree::{Guesses, Root};

use super::connection::{Conn, Work};

/// Once the guesses are used up, makes more for the reads that the connection will answer next.
#[inline]
pub fn refill<'a>(guesses: &mut Guesses<'a>, root: Option<&'a Root>, conn: &Conn, input: &[u8]) {
    let Some(root) = root.filter(|_| guesses.left() == 0) else { return };
    if conn.has_local_head() {
        *guesses = in_queue(root, conn);
    } else if conn.queue.is_empty() && !input.is_empty() {
        *guesses = in_input(root, input);
    }
}

/// One guess for each of several connections' inputs, for its first request.
pub fn across<'a, 'b>(
    root: Option<&'a Root>,
    inputs: impl ExactSizeIterator<Item = &'b [u8]>,
) -> Guesses<'a> {
    match root.filter(|_| inputs.len() > 1) {
        Some(root) => root.warm(inputs.map(|input| next_path(&mut Reader::new(input)).unwrap_or_default())),
        None => Guesses::default(),
    }
}

fn in_input<'a>(root: &'a Root, input: &[u8]) -> Guesses<'a> {
    let mut frames = Reader::new(input);
    root.warm(std::iter::from_fn(|| next_path(&mut frames)))
}

fn in_queue<'a>(root: &'a Root, conn: &Conn) -> Guesses<'a> {
    root.warm(conn.queue.iter().map_while(|pending| match &pending.work {
        Work::Read { body, .. } => path_to_read(pending.opcode, body),
        _ => None,
    }))
}

#[inline]
fn next_path<'a>(frames: &mut Reader<'a>) -> Option<&'a [u8]> {
    let mut frame = Reader::new(frames.buffer().ok()??);
    let (_xid, code) = (frame.i32(), frame.i32().ok()?);
    path_to_read(OpCode::from_code(code)?, frame.rest())
}

fn path_to_read(opcode: OpCode, body: &[u8]) -> Option<&[u8]> {
    if opcode.reads_one_znode() { Reader::new(body).buffer().ok()? } else { None }
}
