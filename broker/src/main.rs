//! The `ringlog` program.

fn main() -> std::process::ExitCode {
    ringlog::cli::run()
}
