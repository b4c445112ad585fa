//! The command line. Results go to standard output, and everything else to standard error.

mod api;
mod commands;
mod demo;
mod init;
mod output;

use std::io::IsTerminal;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser};
use commands::{Command, Place};
use tracing_subscriber::EnvFilter;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// DataFusion's and Delta's planners recurse deeply.
const STACK_BYTES: usize = 16 << 20;

/// Reports for thousands of customers, on demand and on schedule.
#[derive(Parser)]
#[command(
    version,
    after_help = "Start with `shukei demo`, or with `shukei init FILE...` on your own exports."
)]
struct Arguments {
    #[command(flatten)]
    place: Place,
    #[command(subcommand)]
    command: Command,
}

fn main() -> ExitCode {
    let matches = commands::with_examples(Arguments::command()).get_matches();
    let Arguments { place, command } =
        Arguments::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    start_logging(matches!(command, Command::Serve(_)));
    let ran = tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .thread_stack_size(STACK_BYTES)
        .build()
        .map_err(Into::into)
        .and_then(|runtime| {
            let ran = runtime.block_on(command.run(place));
            // All that matters is durable by now, and a report that was given up may run for long.
            runtime.shutdown_background();
            ran
        });
    match ran {
        Ok(()) => ExitCode::SUCCESS,
        // A reader such as `head` has seen enough.
        Err(error) if error.to_string().starts_with("Broken pipe") => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

/// JSON lines when a server's log is being collected, and plain text otherwise.
fn start_logging(is_server: bool) {
    let default = match is_server {
        true => "error,shukei=info",
        false => "off,shukei_service=warn,shukei_bus=warn,shukei_report=warn",
    };
    let filter = EnvFilter::try_from_env("SHUKEI_LOG").unwrap_or_else(|_| default.into());
    let is_terminal = std::io::stderr().is_terminal();
    let logs = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(std::io::stderr)
        .with_ansi(is_terminal)
        .with_target(false);
    if is_server && !is_terminal { logs.json().flatten_event(true).init() } else { logs.init() }
}
