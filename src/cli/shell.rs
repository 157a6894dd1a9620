//! `ringkeeper shell`.

use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use crate::config::ZkClientConfig;
use crate::shell::ConnectTarget;
use crate::{client, shell};

const AFTER_HELP: &str = "\
Examples:
  ringkeeper shell --servers zk1:2181
  ringkeeper shell get -s /app/config
  ringkeeper shell -server zk1:2181/kafka ls /brokers/ids
  ringkeeper shell < commands.txt

zkCli's own -server, -timeout, -r, -waitforconnection and -client-configuration work too.
`help` lists the commands.

Exit status, of the last command: 0 success, 1 failure, 2 bad options, 127 no such command.";

/// Read and change znodes with zkCli's commands, on ringkeeper or ZooKeeper
#[derive(Debug, clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Args {
    #[command(flatten)]
    client: client::ConnectOptions,
    /// Work below this znode, as if it were the root
    #[arg(long, value_name = "PATH", default_value = "/")]
    chroot: String,
    /// Session timeout to ask for
    #[arg(long, default_value_t = 30_000, value_name = "MS")]
    timeout: u32,
    /// Accept a server that has lost its quorum and only reads
    #[arg(short, long)]
    read_only: bool,
    /// A JVM's flags, whose -D settings give the login and TLS as for zkCli. zkCli.sh sets the variable
    #[arg(long, env = "RINGKEEPER_JVMFLAGS", hide_env_values = true, value_name = "FLAGS")]
    #[arg(allow_hyphen_values = true, help_heading = "Security")]
    jvm_flags: Option<String>,
    /// One command to run. Without it, commands are read from the terminal or standard input
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    command: Vec<String>,
}

impl Args {
    /// Takes zkCli's options, which have one dash, off the front of the command.
    fn target(&self) -> Result<(ConnectTarget, &[String]), String> {
        let mut target = ConnectTarget {
            client: self.client.clone(),
            chroot: shell::chroot(&self.chroot)?,
            timeout: Duration::from_millis(self.timeout.into()),
            read_only: self.read_only,
        };
        let mut client_file = None;
        let mut words = &self.command[..];
        while let Some(option) = words.first().map(String::as_str).filter(|word| word.starts_with('-')) {
            words = &words[1..];
            let mut value = || words.split_off_first().ok_or(format!("{option} needs a value"));
            match option {
                "-server" => target.set_connect_string(value()?)?,
                "-timeout" => {
                    let ms: u32 = value()?.parse().map_err(|_| "-timeout takes milliseconds")?;
                    target.timeout = Duration::from_millis(ms.into());
                }
                "-client-configuration" => client_file = Some(Path::new(value()?)),
                "-r" => target.read_only = true,
                "-waitforconnection" => {}
                _ => {
                    let name = option.split('=').next().unwrap_or(option);
                    return Err(format!(
                        "unknown option {name:?}; options with two dashes go before zkCli's"
                    ));
                }
            }
        }
        if self.jvm_flags.is_some() || client_file.is_some() {
            let flags = self.jvm_flags.as_deref().unwrap_or_default();
            let java = ZkClientConfig::load(flags, client_file).map_err(|error| error.to_string())?;
            java.warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
            target.client.login.add(java);
        }
        Ok((target, words))
    }
}

pub fn run(args: &Args) -> ExitCode {
    ExitCode::from(match args.target() {
        Ok((target, command)) => shell::run(target, command),
        Err(message) => {
            eprintln!("error: {message}");
            2
        }
    })
}
