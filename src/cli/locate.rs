//! `ringkeeper locate`: lets the scripts read zoo.cfg exactly as the server does.

use std::path::PathBuf;
use std::process::ExitCode;

use super::report;
use crate::config::{ConfigError, locate};

/// Print where a configuration puts the data, or the clients' port
#[derive(Debug, clap::Args)]
pub struct Args {
    what: LocatedSetting,
    /// The configuration file
    #[arg(long, short, value_name = "ZOO.CFG")]
    config: PathBuf,
    /// A property, as for `serve`
    #[arg(short = 'D', value_name = "KEY=VALUE")]
    properties: Vec<String>,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum LocatedSetting {
    /// The dataDir
    Data,
    /// The dataLogDir, or else the dataDir
    Logs,
    /// The host, the port and whether it needs TLS
    Clients,
}

pub fn run(args: &Args) -> ExitCode {
    report::exit_code(
        find(args).map_err(Into::into).and_then(|found| report::print(&found, false)).map(|()| 0),
    )
}

fn find(Args { what, config, properties }: &Args) -> Result<String, ConfigError> {
    match what {
        LocatedSetting::Data => Ok(locate::data_dir(config)?.display().to_string()),
        LocatedSetting::Logs => Ok(locate::log_dir(config)?.display().to_string()),
        LocatedSetting::Clients => {
            let locate::LocatedPort { address, is_secure } = locate::client_port(config, properties)?;
            let is_wildcard = address.ip().is_some_and(|ip| ip.is_unspecified());
            Ok(format!(
                "{} {} {is_secure}",
                if is_wildcard { "localhost" } else { &address.host },
                address.port
            ))
        }
    }
}
