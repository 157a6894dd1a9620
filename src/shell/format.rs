//! Printing, in zkCli's forms.

use std::fmt::Display;
use std::io;
use std::io::{IsTerminal, Write};

use proto::Stat;

use crate::terminal::text;

pub(super) fn print(line: impl Display) {
    print_line(io::stdout(), line);
}

pub(super) fn print_error(line: impl Display) {
    print_line(io::stderr(), line);
}

fn print_line(mut out: impl Write + IsTerminal, line: impl Display) {
    let line = if out.is_terminal() { text::for_terminal(&line.to_string()) } else { line.to_string() };
    match writeln!(out, "{line}") {
        // A broken pipe is ignored, so that a script's writes still run after `head` has exited.
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            let _ = writeln!(io::stderr(), "Cannot print: {error}");
            std::process::exit(1);
        }
        _ => {}
    }
}

pub(super) fn print_list(items: &[String]) {
    print(format_args!("[{}]", items.join(", ")));
}

pub(super) fn print_stat(stat: &Stat) {
    let date = |ms| text::local_time(ms, "%a %b %d %H:%M:%S %Z %Y");
    print(format_args!("cZxid = {}\nctime = {}", stat.czxid, date(stat.ctime)));
    print(format_args!("mZxid = {}\nmtime = {}", stat.mzxid, date(stat.mtime)));
    print(format_args!("pZxid = {}\ncversion = {}", stat.pzxid, stat.cversion));
    print(format_args!("dataVersion = {}\naclVersion = {}", stat.version, stat.aversion));
    print(format_args!("ephemeralOwner = {:#x}", stat.ephemeral_owner));
    print(format_args!("dataLength = {}\nnumChildren = {}", stat.data_length, stat.num_children));
}

pub(super) fn hex_dump(data: &[u8]) -> String {
    if data.is_empty() {
        return String::new();
    }
    let dashes = "-".repeat(49);
    let rule = format!("+--------+{dashes}+----------------+");
    let columns: String = (0..16).map(|column| format!("{column:3x}")).collect();
    let mut lines = vec![format!("{:9}+{dashes}+", ""), format!("{:9}|{columns} |", ""), rule.clone()];
    for (index, row) in data.chunks(16).enumerate() {
        let hex: String = row.iter().map(|byte| format!(" {byte:02x}")).collect();
        let shown = |&byte: &u8| if (b' '..=b'~').contains(&byte) { char::from(byte) } else { '.' };
        let plain: String = row.iter().map(shown).collect();
        lines.push(format!("|{:08x}|{hex:48} |{plain:16}|", index * 16));
    }
    lines.push(rule);
    lines.join("\n")
}
