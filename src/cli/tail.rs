//! `ringkeeper tail`.

use std::io;
use std::io::Write;
use std::process::ExitCode;

use anyhow::ensure;
use proto::Zxid;

use super::operator::OperatorArgs;
use super::report;
use crate::admin::history::{HistoryName, StreamLine};
use crate::terminal::text;
use crate::tools::admin_client::txn_stream::StreamQuery;
use crate::tools::tail;

const AFTER_HELP: &str = "\
Examples:
  sudo -u zookeeper ringkeeper tail /app
  RINGKEEPER_AUTH=digest:admin:secret ringkeeper tail /app --admin http://zk1:8080 --from-zxid 0x10000002a --json

To resume, on any member, give --from-zxid the last zxid that was printed, plus one. After a lost
connection the command resumes by itself. Over HTTP: GET /commands/tail?path=/app&from_zxid=0x10000002a

Exit status: 0 --to-zxid was reached, 1 no server, or the history is gone or another ensemble's, 2 bad options.";

/// Print every committed change under a path, in order, from now or from a past zxid
#[derive(Debug, clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Args {
    /// This znode and all below it. It need not exist
    #[arg(default_value = "/", value_parser = text::parse_path)]
    path: String,
    /// Begin with this zxid, which is included [default: the next write]
    #[arg(long, value_name = "ZXID", value_parser = text::parse_zxid)]
    from_zxid: Option<Zxid>,
    /// Stop after this zxid [default: never]
    #[arg(requires = "from_zxid")]
    #[arg(long, value_name = "ZXID", value_parser = text::parse_zxid)]
    to_zxid: Option<Zxid>,
    /// Refuse any ensemble but the one whose heartbeats gave this history
    #[arg(long, value_name = "ID")]
    history: Option<HistoryName>,
    /// Print JSON, one txn a line
    #[arg(long)]
    json: bool,
    /// Also print the heartbeats, which say how far the stream has come while the path is quiet
    #[arg(long, requires = "json")]
    heartbeats: bool,
    #[command(flatten)]
    operator: OperatorArgs,
}

pub fn run(args: &Args) -> ExitCode {
    report::exit_code(follow(args).map(|()| 0))
}

fn follow(args: &Args) -> anyhow::Result<()> {
    let (from, to) = (args.from_zxid, args.to_zxid);
    ensure!(to.is_none() || from <= to, "--to-zxid is before --from-zxid");
    let query = StreamQuery {
        path: Some(args.path.clone()),
        from,
        to,
        history: args.history,
        previous_time_ms: None,
    };
    tail::tail(&args.operator.admin()?, query, |line| {
        let mut text = Vec::new();
        match line {
            StreamLine::Txn(txn) if !args.json => write!(text, "{txn}")?,
            StreamLine::Heartbeat(_) if !args.heartbeats => {}
            line => line.write_to(&mut text),
        }
        io::stdout().write_all(&text)
    })
}
