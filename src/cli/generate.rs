//! `ringkeeper generate`: what a package installs beside the binary.

use std::io;
use std::io::Write;
use std::process::ExitCode;

use clap_complete::Shell;
use clap_mangen::Man;
use clap_mangen::roff::Roff;

/// Print the manual page, or a shell's completions
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  ringkeeper generate man > /usr/local/share/man/man1/ringkeeper.1")]
pub struct Args {
    what: Document,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Document {
    Man,
    Bash,
    Zsh,
    Fish,
}

pub fn run(args: &Args, command: clap::Command) -> ExitCode {
    let text = match args.what {
        Document::Man => manual(command),
        Document::Bash => Ok(completions(Shell::Bash, command)),
        Document::Zsh => Ok(completions(Shell::Zsh, command)),
        Document::Fish => Ok(completions(Shell::Fish, command)),
    };
    match text.and_then(|text| io::stdout().write_all(&text)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: cannot print: {error}");
            ExitCode::FAILURE
        }
    }
}

fn completions(shell: Shell, mut command: clap::Command) -> Vec<u8> {
    let mut text = Vec::new();
    clap_complete::generate(shell, &mut command, "ringkeeper", &mut text);
    text
}

/// One page for everything, with a section for each command.
fn manual(command: clap::Command) -> io::Result<Vec<u8>> {
    let mut command = command.disable_help_subcommand(true);
    command.build();
    let page = Man::new(command.clone());
    let mut text = Vec::new();
    page.render_title(&mut text)?;
    page.render_name_section(&mut text)?;
    page.render_synopsis_section(&mut text)?;
    page.render_options_section(&mut text)?;
    describe_subcommands(&mut command, &mut text)?;
    Ok(text)
}

fn describe_subcommands(parent: &mut clap::Command, text: &mut Vec<u8>) -> io::Result<()> {
    for command in parent.get_subcommands_mut().filter(|command| !command.is_hide_set()) {
        let mut head = Roff::new();
        let mut options = Vec::new();
        let mut examples = Roff::new();
        head.control("SH", [command.get_bin_name().unwrap_or_default().to_uppercase().as_str()]);
        head.text([command.get_about().map(ToString::to_string).unwrap_or_default().into()]);
        head.control("PP", []).text([command.render_usage().to_string().into()]).to_writer(text)?;
        Man::new(command.clone()).render_options_section(&mut options)?;
        text.extend(String::from_utf8_lossy(&options).replace("\n.SH ", "\n.SS ").bytes());
        examples.control("PP", []).control("nf", []);
        examples.text([command.get_after_help().map(ToString::to_string).unwrap_or_default().into()]);
        examples.control("fi", []).to_writer(text)?;
        describe_subcommands(command, text)?;
    }
    Ok(())
}
