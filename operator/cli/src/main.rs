//! The `sandyard` command, which also serves as the kubectl plugin `kubectl sandyard`.
//!
//! `arguments` parses the command line, and `commands` has a module for each subcommand. These manage Sandbox resources
//! through the kubeconfig (`cluster`), and call a sandbox's own API through the ingress, with the key from its Secret
//! (`ingress`). `waiting` watches status, and `output` prints results.

mod arguments;
mod cluster;
mod commands;
mod ingress;
mod install;
mod output;
mod waiting;

use std::process::ExitCode;

use arguments::{Arguments, Command};
use cluster::Cluster;
use commands::{
    copy, create, doctor, env, exec, fork, key, lifecycle, mcp_config, open, settings, shell, show, snapshot,
};

fn main() -> ExitCode {
    let _ = sandyard_protocol::tls::provider().install_default();
    let arguments = Arguments::read();
    let outcome =
        tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Into::into).and_then(|runtime| {
            let outcome = runtime.block_on(run(arguments));
            // A read of standard input cannot be cancelled, so it must not be waited for.
            runtime.shutdown_background();
            outcome
        });
    outcome.unwrap_or_else(|error| output::fail(&error))
}

async fn run(Arguments { access, command }: Arguments) -> anyhow::Result<ExitCode> {
    let cluster = || Cluster::connect(&access);
    match command {
        Command::Create(options) => create::run(&cluster().await?, *options).await?,
        Command::List(options) => show::list(&cluster().await?, options).await?,
        Command::Get(options) => show::get(&cluster().await?, options).await?,
        Command::Delete(options) => lifecycle::delete(&cluster().await?, options).await?,
        Command::Suspend(options) => lifecycle::suspend(&cluster().await?, options).await?,
        Command::Resume(options) => lifecycle::resume(&cluster().await?, options).await?,
        Command::Set(options) => settings::run(&cluster().await?, *options).await?,
        Command::Snapshot(options) => snapshot::run(&cluster().await?, options).await?,
        Command::Restore(options) => snapshot::restore(&cluster().await?, options).await?,
        Command::Fork(options) => fork::run(&cluster().await?, options).await?,
        Command::Exec(options) => return exec::run(&cluster().await?, options).await,
        Command::Shell(options) => return shell::run(&cluster().await?, options).await,
        Command::Cp(options) => copy::run(&cluster().await?, options).await?,
        Command::Open(options) => open::run(&cluster().await?, options).await?,
        Command::Key(options) => key::run(&cluster().await?, options).await?,
        Command::McpConfig(options) => mcp_config::run(&cluster().await?, options).await?,
        Command::Env(options) => env::run(&cluster().await?, options).await?,
        Command::Doctor(options) => doctor::run(cluster().await, options).await?,
        Command::Completion { shell } => output::print(arguments::completions(shell).trim_end())?,
    }
    Ok(ExitCode::SUCCESS)
}
