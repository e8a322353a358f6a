//! The `stridewise` command.

fn main() -> std::process::ExitCode {
    stridewise_cli::run(std::env::args_os().skip(1)).into()
}
