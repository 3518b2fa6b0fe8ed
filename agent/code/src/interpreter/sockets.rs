//! The ZeroMQ sockets of one Jupyter kernel.

use std::io::{self, Write};
use std::net::Ipv4Addr;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use jupyter_protocol::{ConnectionInfo, JupyterMessage, JupyterMessageContent, Transport};
use jupyter_zmq_client as client;
use sandyard_core::privileges;
use serde::Deserialize;
use tokio::net::{TcpStream, UnixStream};
use uuid::Uuid;
use zeromq::SocketRecv;

/// The longest path of a Unix socket, less the suffix that tells the five apart.
const MAX_SOCKET_PATH_BYTES: usize = 100;
const BIND_POLL: Duration = Duration::from_millis(5);

/// Not every ZeroMQ library has Unix sockets. Those go in `directory`.
pub async fn choose_address(directory: &Path, unix_sockets: bool) -> io::Result<ConnectionInfo> {
    let stem = directory.join("kernel").to_string_lossy().into_owned();
    let (transport, ip, ports) = if unix_sockets && stem.len() <= MAX_SOCKET_PATH_BYTES {
        (Transport::IPC, stem, vec![1, 2, 3, 4, 5])
    } else {
        let ports = client::peek_ports(Ipv4Addr::LOCALHOST.into(), 5).await.map_err(io::Error::other)?;
        (Transport::TCP, Ipv4Addr::LOCALHOST.to_string(), ports)
    };
    Ok(ConnectionInfo {
        ip,
        transport,
        shell_port: ports[0],
        iopub_port: ports[1],
        stdin_port: ports[2],
        control_port: ports[3],
        hb_port: ports[4],
        key: Uuid::new_v4().to_string(),
        signature_scheme: "hmac-sha256".to_owned(),
        kernel_name: None,
    })
}

pub fn write_connection_file(file: &Path, address: &ConnectionInfo) -> io::Result<()> {
    let mut file = std::fs::File::options().write(true).create_new(true).mode(0o600).open(file)?;
    file.write_all(&serde_json::to_vec(address)?)
}

/// A message whose signature is right. Its content is left as text: kernels differ from the specification in small
/// ways, and a typed reading would lose the whole message over one of them.
pub struct Message {
    pub kind: String,
    /// The id of the request that it answers.
    pub parent: String,
    pub content: String,
    /// Whether it came on the channel for output.
    pub published: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Header {
    msg_id: String,
    msg_type: String,
}

pub struct KernelSockets {
    address: ConnectionInfo,
    shell: client::ClientShellConnection,
    iopub: client::ClientIoPubConnection,
    stdin: client::ClientStdinConnection,
    control: client::ClientControlConnection,
}

#[derive(Clone, Copy)]
pub enum SocketKind {
    Shell,
    Stdin,
    Control,
}

impl KernelSockets {
    pub async fn connect(address: ConnectionInfo) -> client::Result<Self> {
        // The library would wait too, but with pauses that double.
        for port in [address.shell_port, address.control_port, address.stdin_port, address.iopub_port] {
            while probe_port(&address, port).await.is_err() {
                tokio::time::sleep(BIND_POLL).await;
            }
        }
        let session = Uuid::new_v4().to_string();
        let identity = client::peer_identity_for_session(&session)?;
        let connecting = futures::future::try_join4(
            client::create_client_iopub_connection(&address, "", &session),
            client::create_client_shell_connection_with_identity(&address, &session, identity.clone()),
            client::create_client_stdin_connection_with_identity(&address, &session, identity),
            client::create_client_control_connection(&address, &session),
        );
        let (iopub, shell, stdin, control) = with_access(&address, connecting).await?;
        Ok(Self { address, shell, iopub, stdin, control })
    }

    /// Gives the id of the message.
    pub async fn send(&mut self, lane: SocketKind, content: impl Into<JupyterMessageContent>) -> io::Result<String> {
        let message = JupyterMessage::new(content, None);
        let id = message.header.msg_id.clone();
        let connection = match lane {
            SocketKind::Shell => &mut self.shell,
            SocketKind::Stdin => &mut self.stdin,
            SocketKind::Control => &mut self.control,
        };
        connection.send(message).await.map_err(io::Error::other)?;
        Ok(id)
    }

    /// The next message on any channel. Cancel safe.
    pub async fn receive(&mut self) -> io::Result<Message> {
        let (frames, published) = tokio::select! {
            frames = self.iopub.socket.recv() => (frames, true),
            frames = self.shell.socket.recv() => (frames, false),
            frames = self.stdin.socket.recv() => (frames, false),
            frames = self.control.socket.recv() => (frames, false),
        };
        let raw = client::RawMessage::from_multipart(frames.map_err(io::Error::other)?, &self.shell.mac);
        let parts = raw.map_err(io::Error::other)?.jparts;
        let header = |index: usize| serde_json::from_slice::<Header>(&parts[index]).unwrap_or_default();
        let content = String::from_utf8_lossy(&parts[3]).into_owned();
        Ok(Message { kind: header(0).msg_type, parent: header(1).msg_id, content, published })
    }

    /// Whether the kernel has closed its sockets. Unlike a missed heartbeat, a busy kernel never looks like this.
    pub async fn is_closed(&self) -> bool {
        let knocked = tokio::time::timeout(BIND_POLL * 20, probe_port(&self.address, self.address.shell_port)).await;
        matches!(knocked, Ok(Err(error)) if error.kind() == io::ErrorKind::ConnectionRefused)
    }
}

async fn probe_port(address: &ConnectionInfo, port: u16) -> io::Result<()> {
    match address.transport {
        Transport::IPC => with_access(address, UnixStream::connect(format!("{}-{port}", address.ip))).await.map(drop),
        Transport::TCP => TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await.map(drop),
    }
}

/// The Unix sockets of another account's kernel are closed to all but root. Rights belong to a thread, so they are
/// taken again for each poll.
async fn with_access<T>(address: &ConnectionInfo, connecting: impl Future<Output = T>) -> T {
    let mut connecting = std::pin::pin!(connecting);
    std::future::poll_fn(|task| match address.transport {
        Transport::IPC => privileges::with_root_if_any(|| connecting.as_mut().poll(task)),
        Transport::TCP => connecting.as_mut().poll(task),
    })
    .await
}
