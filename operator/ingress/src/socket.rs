//! Listening, and what holds for every TCP connection, from a client or to a pod.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use anyhow::Context;
use rustix::net::sockopt;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::{TcpListener, TcpSocket, TcpStream};

/// The request line or status line, with all headers.
pub const MAX_HEAD_BYTES: usize = 64 << 10;
/// The most of a body that waits in memory, in each direction.
pub const MAX_BUFFER_BYTES: usize = 256 << 10;
/// Probes find a peer that vanished in a silent call, and keep address translators from forgetting the connection.
const PROBE_INTERVAL: Duration = Duration::from_secs(20);
/// A peer that takes no bytes, or answers no probe, for this long is cut off.
const STALL_TIMEOUT: Duration = Duration::from_secs(120);
const BACKLOG: u32 = 4096;

/// `[::]` stands for every address of both families, or of IPv4 alone on a kernel with no IPv6.
pub fn listen(address: SocketAddr) -> anyhow::Result<TcpListener> {
    let listen = || {
        let (socket, address) = match address.is_ipv6().then(TcpSocket::new_v6) {
            None => (TcpSocket::new_v4()?, address),
            Some(Err(_)) if address.ip() == Ipv6Addr::UNSPECIFIED => {
                (TcpSocket::new_v4()?, (Ipv4Addr::UNSPECIFIED, address.port()).into())
            }
            Some(socket) => {
                let socket = socket?;
                sockopt::set_ipv6_v6only(&socket, false)?;
                (socket, address)
            }
        };
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(BACKLOG)
    };
    listen().with_context(|| format!("cannot listen on {address}"))
}

/// containerd 2 starts a container with a soft limit of 1,024, far below the hard one.
pub fn raise_open_file_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        tracing::warn!(%error, "cannot raise the limit on open files");
    }
}

pub fn open_file_limit() -> u64 {
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}

pub fn tune(stream: &TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    sockopt::set_socket_keepalive(stream, true)?;
    sockopt::set_tcp_keepidle(stream, PROBE_INTERVAL)?;
    sockopt::set_tcp_keepintvl(stream, PROBE_INTERVAL)?;
    Ok(sockopt::set_tcp_user_timeout(stream, STALL_TIMEOUT.as_millis() as u32)?)
}
