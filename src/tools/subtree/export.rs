//! Where a subtree comes from.

use std::fmt;
use std::io::{Read, Write};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use state::tree::path;

use super::deletions::Deletions;
use super::endpoint::Endpoint;
use super::history::AsOf;
use super::{history, walk};
use crate::export_file::{
    ExportHeader, ExportReader, ExportTrailer, ExportWriter, SubtreeParents, is_carried, is_within,
};
use crate::terminal::{progress, text};
use crate::tools::admin_client::http::AdminClient;
use crate::tools::past::Past;

const SEARCH_TIMEOUT: Duration = Duration::from_secs(600);

pub enum ExportSource<'a> {
    Running { endpoint: &'a Endpoint, skips_unreadable: bool },
    Files(Past),
}

#[derive(serde::Serialize)]
pub struct Exported {
    root: String,
    zxid: Option<String>,
    #[serde(flatten)]
    pub trailer: ExportTrailer,
    notes: Vec<String>,
}

impl ExportSource<'_> {
    /// `with_parents` puts the znodes above `root` first, if the source is a history.
    pub fn export(
        &self,
        root: &str,
        as_of: AsOf,
        with_parents: bool,
        out: &mut dyn Write,
    ) -> Result<Exported> {
        ensure!(
            is_carried(root, root),
            "{root} is the server's own; of what is there, only {} can be moved",
            path::QUOTA
        );
        let parents = if with_parents { SubtreeParents::Included } else { SubtreeParents::LeftOut };
        let (mut header, trailer) = match self {
            Self::Files(past) => history::export(past, root, as_of, parents, out)?,
            Self::Running { endpoint: endpoint @ Endpoint::Operator(admin), .. } => {
                // The member then has all that is committed, and its log has a txn later than any past time.
                endpoint.persevere(false, |_, _| Ok(()))?;
                download(admin, root, as_of, parents, out)?
            }
            Self::Running { endpoint, skips_unreadable } if as_of == AsOf::Latest => {
                walk::export(endpoint, root, *skips_unreadable, out)?
            }
            Self::Running { .. } => bail!("{NO_HISTORY}"),
        };
        ensure!(trailer.znodes > 0, "{root} is an ephemeral znode, which belongs to its session");
        if root == "/" {
            header.notes.push(format!("/zookeeper is left out; for the quotas, export {}.", path::QUOTA));
        }
        Ok(Exported { root: root.into(), zxid: header.zxid, trailer, notes: header.notes })
    }

    pub fn deletions(&self, root: &str) -> Result<Deletions> {
        match self {
            Self::Files(past) => Deletions::find(past, root),
            Self::Running { endpoint: Endpoint::Operator(admin), .. } => {
                let _spinner = progress::spinner("searching the logs");
                let answer =
                    admin.get(&format!("deletions?{}", query(root, AsOf::Latest)), SEARCH_TIMEOUT)?;
                serde_json::from_value(answer).context("the server's answer is malformed")
            }
            Self::Running { .. } => bail!("{NO_HISTORY}"),
        }
    }
}

const NO_HISTORY: &str = "a client port gives no history; name the server's files or a backup with --from";

fn query(root: &str, as_of: AsOf) -> String {
    let mut query = form_urlencoded::Serializer::new(String::new());
    query.append_pair("path", root);
    if as_of != AsOf::Latest {
        query.append_pair("as_of", &as_of.to_string());
    }
    query.finish()
}

fn download(
    admin: &AdminClient,
    root: &str,
    as_of: AsOf,
    parents: SubtreeParents,
    out: &mut dyn Write,
) -> Result<(ExportHeader, ExportTrailer)> {
    let _spinner = progress::spinner("exporting");
    let response = admin.download(&format!("export?{}", query(root, as_of)))?;
    let warnings = response.headers().get("warnings").map(|text| String::from_utf8_lossy(text.as_bytes()));
    let warnings = warnings.filter(|text| !text.is_empty()).map(|text| format!("The server warns: {text}"));
    copy(response.into_body().into_reader(), warnings, parents, out)
        .context("the export was not received whole")
}

fn copy(
    input: impl Read,
    note: Option<String>,
    parents: SubtreeParents,
    out: &mut dyn Write,
) -> Result<(ExportHeader, ExportTrailer)> {
    let mut reader = ExportReader::new(input)?;
    let mut header = reader.header.clone();
    header.notes.extend(note);
    let mut writer = ExportWriter::new(out, &header)?;
    let received = reader.read_all(|znode| {
        if parents == SubtreeParents::Included || is_within(&znode.path, &header.root) {
            writer.add(&znode)?;
        }
        Ok(())
    })?;
    writer.trailer.ephemerals_left_out = received.ephemerals_left_out;
    Ok((header, writer.finish()?))
}

/// What an export lacks, in sentences.
pub(super) fn omissions(trailer: &ExportTrailer) -> impl Iterator<Item = String> {
    let ephemerals = (trailer.ephemerals_left_out > 0).then(|| {
        format!(
            "Ephemeral znodes are left out, since they belong to their sessions: {}.",
            trailer.ephemerals_left_out
        )
    });
    let unreadable = trailer
        .unreadable
        .iter()
        .map(|path| format!("{path} was unreadable, and is left out with all below it."));
    ephemerals.into_iter().chain(unreadable)
}

impl fmt::Display for Exported {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Exported {} znodes of {}", self.trailer.znodes, text::escape(&self.root))?;
        self.zxid.iter().try_for_each(|zxid| write!(f, " as of {}", text::escape(zxid)))?;
        f.write_str(". Zxids, times and versions are not carried.")?;
        let mut notes = self.notes.iter().cloned().chain(omissions(&self.trailer));
        notes.try_for_each(|note| write!(f, "\n{}", text::escape(&note)))
    }
}
