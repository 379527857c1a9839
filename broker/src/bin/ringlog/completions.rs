//! `ringlog completions`: the script with which a shell completes this program's commands and flags.

use std::process::ExitCode;

use clap_complete::Shell;
use ringlog_cli::Failure;
use ringlog_cli::output::print_text;

#[derive(clap::Args)]
pub(super) struct Arguments {
    #[arg(ignore_case = true)]
    shell: Shell,
}

pub(super) fn run(arguments: &Arguments, mut program: clap::Command) -> Result<ExitCode, Failure> {
    // Written straight out, a closed pipe would make the generator panic.
    let mut script = Vec::new();
    clap_complete::generate(arguments.shell, &mut program, "ringlog", &mut script);
    print_text(&String::from_utf8(script)?);
    Ok(ExitCode::SUCCESS)
}
