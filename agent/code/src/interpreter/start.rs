//! Starting an interpreter's process and connecting to it.

use std::io;
use std::path::Path;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use sandyard_core::{Context, privileges};
use tokio::time::timeout;

use super::kernel::{self, Kernel};
use super::process::Process;
use super::repl::{self, Repl};
use super::stop::describe_exit;
use super::{Channel, Interpreter, Launch, PrivateDirectory, sockets};
use crate::CodeError;
use crate::catalog::Runtime;
use crate::outcome::{Outcome, Stream};

const START_TIMEOUT: Duration = Duration::from_secs(90);
/// How much of its output explains a failure to start.
const START_OUTPUT_CHARS: usize = 2000;

impl Interpreter {
    pub async fn start(context: &Context, launch: &Launch, stdin: Option<String>) -> Result<Self, CodeError> {
        let mut interpreter = Self::spawn(context, launch, stdin).await?;
        interpreter.prepare_fresh(launch).await;
        Ok(interpreter)
    }

    pub async fn run_prelude(&mut self, launch: &Launch) {
        if let (Channel::Kernel(_), Some(prelude)) = (&self.channel, &launch.prelude)
            && !self.run_own(prelude.clone()).await
        {
            tracing::warn!(kernel = self.runtime.name(), "the kernel's prelude failed, and it runs without");
        }
    }

    pub(super) async fn spawn(context: &Context, launch: &Launch, stdin: Option<String>) -> Result<Self, CodeError> {
        let failed = |reason: String| CodeError::Start { runtime: launch.runtime.name().to_owned(), reason };
        let spawned = spawn_process(context, launch, stdin).await;
        let (mut process, connecting) = spawned.map_err(|error| failed(error.to_string()))?;
        let mut printed = Outcome::default();
        let connected = tokio::select! {
            connected = timeout(START_TIMEOUT, connecting) => match connected {
                Ok(connected) => connected.map_err(|error| error.to_string()),
                Err(_) => Err(format!("it was not ready within {START_TIMEOUT:?}")),
            },
            code = process.exit(&mut printed) => Err(describe_exit(code)),
        };
        process.drain(&mut printed);
        let channel = connected.map_err(|reason| {
            let text = printed.text(Stream::Stdout) + &printed.text(Stream::Stderr);
            let start = text.char_indices().nth_back(START_OUTPUT_CHARS).map_or(0, |(index, _)| index);
            failed(format!("{reason}\n{}", &text[start..]).trim_end().to_owned())
        })?;
        Ok(Self { runtime: launch.runtime.clone(), process, channel, usable: true })
    }
}

type Connecting = BoxFuture<'static, io::Result<Channel>>;

async fn spawn_process(context: &Context, launch: &Launch, stdin: Option<String>) -> io::Result<(Process, Connecting)> {
    let directory = PrivateDirectory::new(context, &launch.user)?;
    let (mut command, connecting) = match &*launch.runtime {
        Runtime::Kernel(spec) => {
            let file = directory.path().join("connection.json");
            let address = sockets::choose_address(directory.path(), spec.is_ipython()).await?;
            privileges::as_user(&launch.user, || sockets::write_connection_file(&file, &address))??;
            let (command, spec) = (kernel::command(context, spec, &file), spec.clone());
            (command, async move { Ok(Channel::Kernel(Box::new(Kernel::connect(&spec, address).await?))) }.boxed())
        }
        Runtime::PlainPython(program) | Runtime::Node(program) => {
            let mut command = context.command(program);
            let is_node = matches!(*launch.runtime, Runtime::Node(_));
            if is_node {
                // Stopping a loop inside a callback upsets this check, which would then end the process.
                command.arg("--no-force-async-hooks-checks").env("NODE_PATH", node_path(context, program));
            } else {
                command.arg("-u");
            }
            let scripts = if is_node { repl::NODE } else { repl::PYTHON };
            let listener = privileges::as_user(&launch.user, || repl::Listener::new(scripts, directory.path()))??;
            command.args(&listener.arguments);
            let max_chars = launch.max_message_chars;
            (command, async move { Repl::accept(listener, max_chars).await.map(Channel::Repl) }.boxed())
        }
    };
    command.current_dir(&launch.cwd).env("PWD", &launch.cwd);
    Ok((Process::spawn(context, &mut command, &launch.user, stdin, directory)?, connecting))
}

/// Lets `require` find the workspace's packages from any directory, and global ones in any image.
fn node_path(context: &Context, node: &Path) -> std::ffi::OsString {
    let mut folders = vec![context.workspace().join("node_modules")];
    folders.extend(context.env("NODE_PATH").iter().flat_map(std::env::split_paths));
    folders.extend(node.canonicalize().ok().and_then(|node| Some(node.parent()?.parent()?.join("lib/node_modules"))));
    std::env::join_paths(folders).unwrap_or_else(|_| context.env("NODE_PATH").unwrap_or_default().into())
}
