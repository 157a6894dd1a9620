//! The view that refreshes itself. Another thread fetches, so that keys work while a server is stuck.

use std::time::{Duration, Instant};
use std::{iter, thread};

use anyhow::Result;
use clap::ValueEnum;
use crossbeam_channel::select;

use super::report::{Layout, TopReport};
use super::table::{Shape, View, wrapped};
use crate::admin::traffic::Column;
use crate::terminal::screen::{Input, Screen};
use crate::terminal::text;
use crate::tools::admin_client::http::AdminClient;

const USUAL_VIEWS: [View; 2] = [View::Client, View::Subtree];
const KEYS: &str = "q quit  space pause  view: c h s z b  sort: r i o l w e < >  a every leader";
/// Figures are stale once the next are this late.
const GRACE: Duration = Duration::from_secs(3);
/// So that the age of stale figures goes up.
const REDRAW: Duration = Duration::from_secs(1);

struct LiveView {
    layout: Layout,
    interval: Duration,
    report: TopReport,
    fetched_at: Instant,
    /// Why the last fetch failed, if it did.
    failure: Option<String>,
    is_paused: bool,
}

/// Fails before it takes the terminal, if the first figures cannot be had.
pub fn watch(server: AdminClient, layout: Layout, interval: Duration) -> Result<()> {
    let report = TopReport::fetch(&server)?;
    let mut view =
        LiveView { layout, interval, report, fetched_at: Instant::now(), failure: None, is_paused: false };
    let (sender, reports) = crossbeam_channel::bounded(0);
    thread::Builder::new().name("fetch".into()).spawn(move || {
        thread::sleep(interval);
        while sender.send(TopReport::fetch(&server)).is_ok() {
            thread::sleep(interval);
        }
    })?;
    let mut screen = Screen::open()?;
    loop {
        let (width, height) = Screen::size();
        screen.draw(view.lines(width, height))?;
        select! {
            recv(reports) -> fetched => view.on_fetched(fetched?),
            recv(screen.inputs) -> input => match input? {
                Input::End | Input::Key('q' | 'Q' | '\x04') => return Ok(()),
                Input::Key('\x0c') | Input::Resized => screen.forget_shown(),
                Input::Key(key) => view.on_key(key),
                Input::Left => view.on_key('<'),
                Input::Right => view.on_key('>'),
                Input::Suspend => screen.suspend()?,
                Input::Continued => screen.enter()?,
            },
            default(REDRAW) => {}
        }
    }
}

impl LiveView {
    fn on_fetched(&mut self, fetched: Result<TopReport>) {
        match fetched {
            _ if self.is_paused => {}
            Ok(report) => (self.report, self.fetched_at, self.failure) = (report, Instant::now(), None),
            Err(error) => self.failure = Some(format!("{error:#}")),
        }
    }

    fn on_key(&mut self, key: char) {
        let Layout { views, sort, .. } = &mut self.layout;
        match key {
            ' ' | 'p' => self.is_paused = !self.is_paused,
            'c' => *views = vec![View::Client],
            'h' => *views = vec![View::Host],
            's' => *views = vec![View::Subtree],
            'z' => *views = vec![View::Znode],
            'b' => views.clear(),
            'a' => *sort = None,
            'r' => *sort = Some(Column::Requests),
            'i' => *sort = Some(Column::BytesIn),
            'o' => *sort = Some(Column::BytesOut),
            'l' => *sort = Some(Column::Latency),
            'w' => *sort = Some(Column::Watches),
            'e' => *sort = Some(Column::Ephemerals),
            '<' | '>' => {
                let columns = Column::value_variants();
                let place = columns.iter().position(|&column| Some(column) == *sort).unwrap_or(0);
                let step = if key == '>' { 1 } else { columns.len() - 1 };
                *sort = Some(columns[(place + step) % columns.len()]);
            }
            _ => {}
        }
    }

    /// Why the figures are not those of now.
    fn notice(&self) -> Option<String> {
        let age = self.fetched_at.elapsed();
        let stale = |cause: &str| format!("STALE for {} s: {}", age.as_secs(), text::escape(cause));
        match &self.failure {
            _ if self.is_paused => Some("PAUSED: press space to go on".into()),
            Some(failure) => Some(stale(failure)),
            None => (age > self.interval + GRACE).then(|| stale("waiting for the server's answer")),
        }
    }

    /// Exactly `height` of them.
    fn lines(&self, width: usize, height: usize) -> Vec<String> {
        let heading = self.notice().into_iter().chain(self.report.heading());
        let mut lines = Vec::from_iter(heading.flat_map(|line| wrapped(&line, width)));
        let views = if self.layout.views.is_empty() { &USUAL_VIEWS[..] } else { &self.layout.views };
        for (done, &view) in views.iter().enumerate() {
            let share = height.saturating_sub(1 + lines.len()) / (views.len() - done);
            lines.extend(iter::once(String::new()).chain(self.table(view, width, share.saturating_sub(1))));
        }
        lines.resize(height - 1, String::new());
        lines.push(KEYS.chars().take(width).collect());
        lines
    }

    /// As many rows as fit.
    fn table(&self, view: View, width: usize, height: usize) -> Vec<String> {
        let most = self.layout.rows.unwrap_or(height).min(height.saturating_sub(1));
        let with = |rows| {
            view.lines(&self.report.traffic, Shape { sort: self.layout.sort, rows, width: Some(width) })
        };
        (2..=most).rev().map(with).find(|lines| lines.len() <= height).unwrap_or_else(|| with(1))
    }
}
