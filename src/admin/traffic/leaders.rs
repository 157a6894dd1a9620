//! Cutting a list down to the rows that lead in some column.

use std::cmp::{Ordering, Reverse};
use std::collections::BTreeSet;

use clap::ValueEnum;
use serde::Serialize;

use super::figures::{Column, Figures, round};
use super::report::{Client, Host, PathFigures, Traffic};

/// A list has at most so many rows for each column, and so much JSON.
const ROWS_PER_COLUMN: usize = 50;
const LIST_BYTES: usize = 32 << 10;

pub trait Row: Serialize + Clone {
    /// Whether rows with no requests fill the places that are left in that column.
    const IS_LISTED_IDLE: bool = true;

    fn figures(&self) -> &Figures;
    fn figures_mut(&mut self) -> &mut Figures;
    /// Settles ties in the same way on every member.
    fn tie_break(&self) -> impl Ord;

    fn rank(&self, other: &Self, column: Column) -> Ordering {
        self.figures().rank(other.figures(), column).then_with(|| self.tie_break().cmp(&other.tie_break()))
    }
}

impl Row for Client {
    fn figures(&self) -> &Figures {
        &self.figures
    }

    fn figures_mut(&mut self) -> &mut Figures {
        &mut self.figures
    }

    fn tie_break(&self) -> impl Ord {
        &self.session
    }
}

impl Row for Host {
    fn figures(&self) -> &Figures {
        &self.figures
    }

    fn figures_mut(&mut self) -> &mut Figures {
        &mut self.figures
    }

    fn tie_break(&self) -> impl Ord {
        self.address
    }
}

impl Row for PathFigures {
    const IS_LISTED_IDLE: bool = false;

    fn figures(&self) -> &Figures {
        &self.figures
    }

    fn figures_mut(&mut self) -> &mut Figures {
        &mut self.figures
    }

    /// Of a subtree and one in it that has all its load, the inner one says more.
    fn tie_break(&self) -> impl Ord {
        (Reverse(self.path.len()), &self.path)
    }
}

impl Traffic {
    /// Rounds the figures, and brings the lists within their limits.
    pub(super) fn trimmed(mut self) -> Self {
        self.kinds.rates_mut().into_iter().for_each(round);
        self.total.round();
        Self {
            clients: leaders(self.clients),
            hosts: leaders(self.hosts),
            subtrees: leaders(self.subtrees),
            znodes: leaders(self.znodes),
            ..self
        }
    }
}

fn leaders<R: Row>(mut rows: Vec<R>) -> Vec<R> {
    rows.iter_mut().for_each(|row| row.figures_mut().round());
    let mut bytes = 0;
    let chosen = leading_places(&rows).into_iter().map(|place| &rows[place]).take_while(|row| {
        bytes += serde_json::to_vec(row).expect("a row is plain data").len() + ",".len();
        bytes <= LIST_BYTES
    });
    let mut chosen = Vec::from_iter(chosen.cloned());
    chosen.sort_by(|a, b| a.rank(b, Column::Requests));
    chosen
}

/// The first of each column, then the second of each, and so on. So a client that only holds watches
/// is listed however many others are busier.
pub fn leading_places<R: Row>(rows: &[R]) -> Vec<usize> {
    let rankings = Vec::from_iter(Column::value_variants().iter().map(|&column| ranking(rows, column)));
    let in_turn =
        (0..ROWS_PER_COLUMN).flat_map(|place| rankings.iter().filter_map(move |best| best.get(place)));
    let mut seen = BTreeSet::new();
    in_turn.copied().filter(|&index| seen.insert(index)).collect()
}

/// The places in `rows` of the column's leaders.
fn ranking<R: Row>(rows: &[R], column: Column) -> Vec<usize> {
    let takes_all = R::IS_LISTED_IDLE && column == Column::Requests;
    let counts = |&index: &usize| takes_all || rows[index].figures().get(column) > 0.0;
    let mut best = Vec::from_iter((0..rows.len()).filter(counts));
    let order = |&a: &usize, &b: &usize| rows[a].rank(&rows[b], column);
    if best.len() > ROWS_PER_COLUMN {
        best.select_nth_unstable_by(ROWS_PER_COLUMN, order);
        best.truncate(ROWS_PER_COLUMN);
    }
    best.sort_unstable_by(order);
    best
}
