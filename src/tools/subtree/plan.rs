//! What an import would do, as the user is shown it.

use std::collections::HashSet;
use std::fmt;

use super::loaded::Subtree;
use super::survey::{Found, Present};
use crate::terminal::text;

/// Of each list, unless all is asked for.
const SHOWN_MAX: usize = 20;

#[derive(serde::Serialize)]
pub struct ImportPlan<'a> {
    root: &'a str,
    zxid: Option<&'a str>,
    create: Vec<&'a str>,
    /// Those that an interrupted attempt created.
    finish: Vec<&'a str>,
    overwrite: Vec<Difference<'a>>,
    /// Those that differ, and stay as they are.
    keep: Vec<Difference<'a>>,
    same: usize,
    /// Znodes whose counter of sequential children is to be raised.
    counters: usize,
    pub(super) notes: Vec<String>,
    pub applied: bool,
    #[serde(skip)]
    written_meanwhile: Vec<&'a str>,
    #[serde(skip)]
    pub shows_all: bool,
    #[serde(skip)]
    pub(super) found: Vec<Found>,
}

#[derive(serde::Serialize)]
struct Difference<'a> {
    path: &'a str,
    reason: &'static str,
}

impl<'a> ImportPlan<'a> {
    /// `overwrites` says whether the znode at an index may be overwritten.
    pub(super) fn new(
        subtree: &'a Subtree,
        found: Vec<Found>,
        counter_gaps: &[u32],
        overwrites: impl Fn(usize, &Present) -> bool,
    ) -> Self {
        let mut plan = Self {
            root: &subtree.znodes[subtree.top].path,
            zxid: subtree.header.zxid.as_deref(),
            create: Vec::new(),
            finish: Vec::new(),
            overwrite: Vec::new(),
            keep: Vec::new(),
            same: 0,
            counters: counter_gaps.iter().filter(|&&gap| gap > 0).count(),
            notes: subtree.header.notes.clone(),
            applied: false,
            written_meanwhile: Vec::new(),
            shows_all: false,
            found: Vec::new(),
        };
        for (index, (znode, found)) in subtree.znodes.iter().zip(&found).enumerate() {
            let path = &*znode.path;
            let differs = |reason| Difference { path, reason };
            match found {
                Found::Missing => plan.create.push(path),
                Found::Present(present) if present.is_unfinished => plan.finish.push(path),
                _ if index < subtree.top => {}
                Found::Present(present) => match reason(present) {
                    None => plan.same += 1,
                    Some(reason) if overwrites(index, present) => plan.overwrite.push(differs(reason)),
                    Some(reason) => plan.keep.push(differs(reason)),
                },
                Found::Ephemeral => plan.keep.push(differs("it is now an ephemeral znode")),
                Found::BelowEphemeral => {
                    plan.keep.push(differs("it cannot be created below an ephemeral znode"))
                }
                Found::Unreadable => plan.keep.push(differs("no permission to read and compare it")),
            }
        }
        Self { found, ..plan }
    }

    /// How many znodes are still to be written.
    pub fn writes(&self) -> usize {
        self.create.len() + self.finish.len() + self.overwrite.len() + self.counters
    }

    pub fn keeps_differences(&self) -> bool {
        !self.keep.is_empty()
    }

    /// Takes the differences that were there in the end. Another client may have written meanwhile.
    pub(super) fn settle(&mut self, last: Self) {
        let shown = HashSet::<&str>::from_iter(self.keep.iter().map(|kept| kept.path));
        self.written_meanwhile =
            last.keep.iter().map(|kept| kept.path).filter(|path| !shown.contains(path)).collect();
        let late = HashSet::<&str>::from_iter(self.written_meanwhile.iter().copied());
        self.create.retain(|path| !late.contains(path));
        self.overwrite.retain(|difference| !late.contains(difference.path));
        self.keep = last.keep;
        self.applied = true;
    }

    pub fn outcome(&self) -> String {
        let outcome = fmt::from_fn(|f| {
            let (created, overwritten) = (self.create.len() + self.finish.len(), self.overwrite.len());
            write!(
                f,
                "Done. Znodes created: {created}, overwritten: {overwritten}, kept: {}.",
                self.keep.len()
            )?;
            let late = self.written_meanwhile.iter().map(|&path| path.into());
            self.list("Kept, since another client wrote them after the plan was made", late, f)
        });
        outcome.to_string()
    }

    fn list(
        &self,
        heading: &str,
        lines: impl ExactSizeIterator<Item = String>,
        f: &mut fmt::Formatter<'_>,
    ) -> fmt::Result {
        let count = lines.len();
        let shown = if self.shows_all { count } else { count.min(SHOWN_MAX) };
        if count > 0 {
            write!(f, "\n{heading}: {count}")?;
        }
        lines.take(shown).try_for_each(|line| write!(f, "\n  {}", text::escape(&line)))?;
        if shown < count {
            write!(f, "\n  and {} more, which --verbose lists", count - shown)?;
        }
        Ok(())
    }
}

fn reason(present: &Present) -> Option<&'static str> {
    match (present.data_differs, present.acl_differs) {
        _ if present.is_of_other_import => Some("an import of other content left it unfinished"),
        (true, true) => Some("other data and ACL"),
        (true, false) => Some("other data"),
        (false, true) => Some("other ACL"),
        (false, false) => None,
    }
}

impl fmt::Display for ImportPlan<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "The plan for {}", text::escape(self.root))?;
        self.zxid.iter().try_for_each(|zxid| write!(f, ", from the state at {}", text::escape(zxid)))?;
        let described = |it: &Difference<'_>| format!("{} ({})", it.path, it.reason);
        self.list("Create", self.create.iter().map(|&path| path.into()), f)?;
        self.list("Finish, after an interrupted attempt", self.finish.iter().map(|&path| path.into()), f)?;
        self.list("Overwrite", self.overwrite.iter().map(described), f)?;
        self.list(
            "Keep as they are (--overwrite replaces other data and ACLs)",
            self.keep.iter().map(described),
            f,
        )?;
        for (heading, count) in
            [("Raise the counter of sequential children", self.counters), ("Already the same", self.same)]
        {
            if count > 0 {
                write!(f, "\n{heading}: {count}")?;
            }
        }
        self.notes.iter().try_for_each(|note| write!(f, "\n{}", text::escape(note)))
    }
}
