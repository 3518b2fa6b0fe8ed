//! One conversation with an MCP server, and its process if we started one.

use std::collections::{BTreeMap, HashMap};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::process::Stdio;
use std::time::Duration;

use rmcp::model::ProtocolVersion;
use rmcp::service::{ClientInitializeError, ClientLifecycleMode, RunningService, serve_client_with_lifecycle};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::{Peer, RoleClient};
use sandyard_core::process::{self, Signal};
use sandyard_core::{Command, Context, outbound};
use tokio::io::AsyncReadExt;
use tokio::process::{Child, ChildStderr};

use super::config::Transport;

const STDERR_TAIL_BYTES: usize = 1024;
/// How long the final stderr output of a server that failed may take to arrive.
const STDERR_GRACE: Duration = Duration::from_millis(200);

pub struct Session {
    service: RunningService<RoleClient, ()>,
    _process: Option<ServerProcess>,
}

struct ServerProcess(Child);

impl Drop for ServerProcess {
    fn drop(&mut self) {
        if let Some(pid) = self.0.id() {
            process::signal_tree(pid, Signal::KILL);
        }
    }
}

enum Failure {
    /// It answered the handshake with an error, as a server of a protocol version that has none does.
    Refused(String),
    Other(String),
}

impl<T: ToString> From<T> for Failure {
    fn from(error: T) -> Self {
        Self::Other(error.to_string())
    }
}

impl Failure {
    fn of_handshake(error: &ClientInitializeError, more: &str) -> Self {
        let reason = format!("{}{more}", outbound::explain(error));
        if matches!(error, ClientInitializeError::JsonRpcError(_)) {
            Self::Refused(reason)
        } else {
            Self::Other(reason)
        }
    }
}

impl Session {
    /// The old handshake comes first, since some old servers crash on the new one.
    pub async fn open(context: &Context, transport: &Transport) -> Result<Self, String> {
        let attempt = async |mode| match transport {
            Transport::Http { url, headers } => Self::over_http(url, headers, mode).await,
            Transport::Stdio { command, args, env, cwd } => {
                let mut process = context.command(command);
                process.args(args).envs(env).current_dir(context.absolute(cwd.as_deref().unwrap_or(".")));
                Self::over_stdio(command, process, mode).await
            }
        };
        let outcome = match attempt(ClientLifecycleMode::Initialize).await {
            Err(Failure::Refused(_)) => {
                attempt(ClientLifecycleMode::Discover { preferred_versions: vec![ProtocolVersion::LATEST] }).await
            }
            outcome => outcome,
        };
        outcome.map_err(|(Failure::Refused(reason) | Failure::Other(reason))| reason)
    }

    pub fn peer(&self) -> &Peer<RoleClient> {
        self.service.peer()
    }

    pub fn is_open(&self) -> bool {
        !self.peer().is_transport_closed()
    }

    async fn over_http(
        url: &str,
        headers: &BTreeMap<String, String>,
        mode: ClientLifecycleMode,
    ) -> Result<Self, Failure> {
        let mut fields = HashMap::new();
        for (name, value) in headers {
            fields.insert(name.parse()?, value.parse()?);
        }
        let loopback = [SocketAddr::from((Ipv4Addr::LOCALHOST, 0)), SocketAddr::from((Ipv6Addr::LOCALHOST, 0))];
        let builder = || outbound::builder().no_proxy().resolve_to_addrs("localhost", &loopback);
        let client = if url.starts_with("https") { builder() } else { builder().tls_certs_only([]) }.build()?;
        let config =
            StreamableHttpClientTransportConfig::with_uri(url).custom_headers(fields).reinit_on_expired_session(true);
        let service =
            serve_client_with_lifecycle((), StreamableHttpClientTransport::with_client(client, config), mode).await;
        Ok(Self { service: service.map_err(|error| Failure::of_handshake(&error, ""))?, _process: None })
    }

    async fn over_stdio(program: &str, mut command: Command, mode: ClientLifecycleMode) -> Result<Self, Failure> {
        let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut process = ServerProcess(child.map_err(|error| format!("cannot start {program}: {error}"))?);
        let Child { stdin, stdout, stderr, .. } = &mut process.0;
        let ((input, output), errors) = stdin.take().zip(stdout.take()).zip(stderr.take()).ok_or("it has no pipes")?;
        let last_words = tokio::spawn(tail(errors));
        match serve_client_with_lifecycle((), (output, input), mode).await {
            Ok(service) => Ok(Self { service, _process: Some(process) }),
            Err(error) => {
                drop(process);
                let said = tokio::time::timeout(STDERR_GRACE, last_words).await.ok().and_then(Result::ok);
                let said = said.filter(|said| !said.is_empty()).map(|said| format!("; it printed: {said}"));
                Err(Failure::of_handshake(&error, &said.unwrap_or_default()))
            }
        }
    }
}

/// Reads to the end, so that a talkative server never blocks.
async fn tail(mut errors: ChildStderr) -> String {
    let (mut kept, mut chunk) = (Vec::new(), [0; STDERR_TAIL_BYTES]);
    while let Ok(read @ 1..) = errors.read(&mut chunk).await {
        kept.extend_from_slice(&chunk[..read]);
        kept.drain(..kept.len().saturating_sub(STDERR_TAIL_BYTES));
    }
    String::from_utf8_lossy(&kept).trim().to_owned()
}
