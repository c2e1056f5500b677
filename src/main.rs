use std::process::ExitCode;

#[tokio::main]
async fn main() -> ExitCode {
    valetkey::cli::main().await
}
