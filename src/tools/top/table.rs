//! One list of the figures as lines of text. Names are escaped, and never cut.

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::units;
use crate::admin::traffic::{Client, Column, Figures, Host, PathFigures, Row, Traffic, leading_places};
use crate::terminal::text;

const GAP: &str = "  ";
/// A narrow terminal loses columns in this order, until the last column has `LAST_WIDTH`.
const DROPPED_FIRST: [Column; 7] = {
    use Column::*;
    [Recursive, Persistent, Data, Child, BytesIn, BytesOut, Latency]
};
const LAST_WIDTH: usize = 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum View {
    /// One session
    #[value(alias = "clients")]
    Client,
    /// All the sessions from one address, including those that have ended
    #[value(alias = "hosts")]
    Host,
    /// A znode and all below it
    #[value(alias = "subtrees")]
    Subtree,
    /// One znode
    #[value(alias = "znodes")]
    Znode,
}

#[derive(Clone, Copy)]
pub(super) struct Shape {
    pub sort: Option<Column>,
    pub rows: usize,
    /// `None` for lines of any length.
    pub width: Option<usize>,
}

/// The cells that say whose figures a row holds: some before the figures, and one of any length after.
trait Named: Row {
    const HEADINGS: &[&str];
    fn names(&self) -> Vec<String>;
    fn last_name(&self) -> String;
}

impl Named for Client {
    const HEADINGS: &[&str] = &["SESSION", "ADDRESS", "MEMBER"];

    fn names(&self) -> Vec<String> {
        let member = match (self.member, self.is_connected) {
            (Some(id), true) => id.to_string(),
            (Some(_), false) => "gone".into(),
            (None, _) => "-".into(),
        };
        vec![self.session.clone(), self.address.map_or("-".into(), |address| address.to_string()), member]
    }

    fn last_name(&self) -> String {
        self.identities.join(" ")
    }
}

impl Named for Host {
    const HEADINGS: &[&str] = &["HOST", "CONNECTIONS"];

    fn names(&self) -> Vec<String> {
        vec![self.address.to_string(), self.connections.to_string()]
    }

    fn last_name(&self) -> String {
        Vec::from_iter(self.members.iter().map(i64::to_string)).join(",")
    }
}

impl Named for PathFigures {
    const HEADINGS: &[&str] = &[];

    fn names(&self) -> Vec<String> {
        Vec::new()
    }

    fn last_name(&self) -> String {
        self.path.clone()
    }
}

impl View {
    /// The headings, and then the rows.
    pub(super) fn lines(self, traffic: &Traffic, shape: Shape) -> Vec<String> {
        match self {
            Self::Client => lines(&traffic.clients, "IDENTITIES", shape),
            Self::Host => lines(&traffic.hosts, "MEMBERS", shape),
            Self::Subtree => lines(&traffic.subtrees, "SUBTREE", shape),
            Self::Znode => lines(&traffic.znodes, "ZNODE", shape),
        }
    }
}

/// With no column to sort by, the leaders of all columns take turns at the places, and are shown with the
/// most requests first.
pub(super) fn chosen<R: Row>(rows: &[R], sort: Option<Column>, count: usize) -> Vec<R> {
    let mut chosen = match sort {
        None if rows.len() > count => {
            leading_places(rows).into_iter().take(count).map(|place| rows[place].clone()).collect()
        }
        _ => rows.to_vec(),
    };
    let holdings = |row: &R| row.figures().watches.total() + row.figures().ephemerals;
    chosen.sort_by(|a, b| {
        let column = sort.unwrap_or(Column::Requests);
        let by_holdings = || holdings(b).cmp(&holdings(a));
        a.figures().rank(b.figures(), column).then_with(by_holdings).then_with(|| a.rank(b, column))
    });
    chosen.truncate(count);
    chosen
}

fn lines<R: Named>(rows: &[R], last_heading: &str, shape: Shape) -> Vec<String> {
    let rows = chosen(rows, shape.sort, shape.rows);
    let mut lasts = vec![last_heading.to_owned()];
    lasts.extend(rows.iter().map(|row| text::escape(&row.last_name())));
    let mut columns = Vec::from(<Column as clap::ValueEnum>::value_variants());
    let mut starts = line_starts(&rows, &columns, shape.sort);
    let Some(width) = shape.width else {
        let join = |(start, last): (&String, &String)| format!("{start}{last}").trim_end().to_owned();
        return starts.iter().zip(&lasts).map(join).collect();
    };
    let last_width = lasts.iter().map(|last| last.width()).max().unwrap_or(0).min(LAST_WIDTH);
    for dropped in DROPPED_FIRST.into_iter().filter(|&column| Some(column) != shape.sort) {
        if starts[0].width() + last_width > width {
            columns.retain(|&column| column != dropped);
            starts = line_starts(&rows, &columns, shape.sort);
        }
    }
    starts.iter().zip(&lasts).flat_map(|(start, last)| fitted(start, last, width)).collect()
}

/// Each line up to its last column, all of one width.
fn line_starts<R: Named>(rows: &[R], columns: &[Column], sort: Option<Column>) -> Vec<String> {
    let mark = |column| if Some(column) == sort { "*" } else { "" };
    let headings = R::HEADINGS.iter().map(|&heading| heading.to_owned());
    let headings =
        headings.chain(columns.iter().map(|&column| format!("{}{}", mark(column), heading(column))));
    let mut cells = vec![Vec::from_iter(headings)];
    cells.extend(rows.iter().map(|row| {
        let names = row.names().into_iter().map(|name| text::escape(&name));
        names.chain(columns.iter().map(|&column| cell(row.figures(), column))).collect()
    }));
    let width_of = |index: usize| cells.iter().map(|row| row[index].chars().count()).max().unwrap_or(0);
    let widths = Vec::from_iter((0..cells[0].len()).map(width_of));
    let padded = |(index, (cell, &width)): (usize, (&String, &usize))| match index < R::HEADINGS.len() {
        true => format!("{cell:<width$}{GAP}"),
        false => format!("{cell:>width$}{GAP}"),
    };
    cells.iter().map(|row| row.iter().zip(&widths).enumerate().map(padded).collect()).collect()
}

/// A name that does not fit beside its figures goes below them, where it can be copied whole.
fn fitted(start: &str, last: &str, width: usize) -> Vec<String> {
    if start.width() + last.width() <= width {
        return vec![format!("{start}{last}")];
    }
    let mut lines = wrapped(start.trim_end(), width);
    if !last.is_empty() {
        lines.extend(wrapped(&format!("{GAP}{last}"), width));
    }
    lines
}

pub(super) fn wrapped(text: &str, width: usize) -> Vec<String> {
    let mut lines = Vec::new();
    let (mut line, mut used) = (String::new(), 0);
    for c in text.chars() {
        let needed = c.width().unwrap_or(0);
        if used + needed > width {
            lines.push(std::mem::take(&mut line));
            used = 0;
        }
        line.push(c);
        used += needed;
    }
    lines.push(line);
    lines
}

fn heading(column: Column) -> &'static str {
    match column {
        Column::Requests => "REQ/S",
        Column::BytesIn => "IN/S",
        Column::BytesOut => "OUT/S",
        Column::Latency => "LATENCY",
        Column::Watches => "WATCHES",
        Column::Data => "DATA",
        Column::Child => "CHILD",
        Column::Persistent => "PERSIST",
        Column::Recursive => "RECURS",
        Column::Ephemerals => "EPHEM",
    }
}

fn cell(figures: &Figures, column: Column) -> String {
    match column {
        Column::Requests => units::rate(figures.requests),
        Column::BytesIn | Column::BytesOut => units::bytes(figures.get(column)),
        Column::Latency => units::time(figures.latency_us),
        _ => figures.get(column).to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn row(path: &str, requests: f64, ephemerals: u64) -> PathFigures {
        PathFigures { path: path.into(), figures: Figures { requests, ephemerals, ..Figures::default() } }
    }

    #[test]
    fn an_idle_holder_has_a_place_unless_another_column_is_asked_for() {
        let rows = [row("/a", 3.0, 0), row("/b", 2.0, 0), row("/leak", 0.0, 9)];
        let paths = |sort| Vec::from_iter(chosen(&rows, sort, 2).into_iter().map(|row| row.path));
        assert_eq!(paths(None), ["/a", "/leak"]);
        assert_eq!(paths(Some(Column::Requests)), ["/a", "/b"]);
        assert_eq!(paths(Some(Column::Ephemerals))[0], "/leak");
    }

    #[test]
    fn a_narrow_terminal_keeps_the_sorted_column_and_the_whole_name() {
        let path = "/节点".repeat(20);
        let shape = Shape { sort: Some(Column::Recursive), rows: 5, width: Some(40) };
        let lines = lines(&[row(&path, 1.0, 0)], "SUBTREE", shape);
        assert!(lines[0].contains("*RECURS") && !lines[0].contains("PERSIST"), "{lines:?}");
        assert!(lines.iter().all(|line| line.width() <= 40));
        assert!(lines.concat().contains(&path));
    }
}
