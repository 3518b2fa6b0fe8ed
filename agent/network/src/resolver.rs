//! The pod's `/etc/resolv.conf`, and the cluster's name servers that it lists after the agent.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use sandyard_core::privileges;
use sandyard_protocol::egress::{NAME_SERVER, name};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket};
use tokio::time::timeout;

const FILE: &str = "/etc/resolv.conf";
/// Starts the line of a server that programs no longer see, and that the agent still asks.
const HIDDEN: &str = "# behind the agent: ";
pub const PORT: u16 = 53;
pub const MAX_DATAGRAM_BYTES: usize = 4096;
/// For all servers together. It is how long most programs wait.
pub const TIMEOUT: Duration = Duration::from_secs(5);
/// How long to wait for servers that NetworkPolicy may have closed: at first, and after they have been silent.
const FIRST_TRY: Duration = Duration::from_secs(1);
const LATER_TRY: Duration = Duration::from_millis(100);
const MAX_SEARCHED_NAMES: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Transport {
    Udp,
    Tcp,
}

pub struct Resolver {
    /// Whether programs ask the agent first.
    pub is_first: bool,
    servers: Vec<IpAddr>,
    search: Vec<String>,
    /// Whether the servers have answered under the current rules. `None` until they are asked.
    is_reachable: Mutex<Option<bool>>,
    /// The names that were lately asked for with a search domain appended.
    searched: Mutex<VecDeque<String>>,
    has_hidden: AtomicBool,
}

impl Resolver {
    pub fn read() -> Self {
        let text = std::fs::read_to_string(FILE).unwrap_or_default().replace(HIDDEN, "");
        let values =
            |key: &'static str| text.lines().filter_map(move |it| it.strip_prefix(key)).flat_map(str::split_whitespace);
        let servers: Vec<IpAddr> = values("nameserver").filter_map(|address| address.parse().ok()).collect();
        Self {
            is_first: servers.first().is_some_and(|first| *first == NAME_SERVER),
            servers: servers.into_iter().filter(|server| *server != NAME_SERVER).collect(),
            search: values("search").filter_map(name::normalize).collect(),
            is_reachable: Mutex::default(),
            searched: Mutex::default(),
            has_hidden: AtomicBool::new(false),
        }
    }

    /// musl asks all servers at once and takes the first answer, which would lead it past the gateway and its headers.
    /// Returns true the one time that the agent becomes the only server. The file is not writable in every pod.
    pub fn hide_other_servers(&self) -> bool {
        let hide = || {
            let is_other = |line: &str| line.starts_with("nameserver") && !line.ends_with(&NAME_SERVER.to_string());
            let text = std::fs::read_to_string(FILE)?;
            let text: String =
                text.lines().flat_map(|line| [if is_other(line) { HIDDEN } else { "" }, line, "\n"]).collect();
            // It is a mount, and the new text is no shorter. So it is overwritten, and no program finds it empty.
            std::fs::File::options().write(true).open(FILE)?.write_all(text.as_bytes())
        };
        !self.has_hidden.swap(true, Ordering::Relaxed) && privileges::with_root_if_any(hide).is_ok()
    }

    /// What a program may have asked for, if its resolver made `name` by appending a search domain.
    pub fn stems<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        self.search.iter().filter_map(|domain| name::below(name, domain))
    }

    /// Whether a program asked for this very name. One that lies in a search domain is itself searched for first.
    pub fn was_asked_for(&self, name: &str) -> bool {
        let Some(stem) = self.stems(name).min_by_key(|stem| stem.len()) else { return true };
        let mut searched = self.searched.lock();
        let was_searched = searched.iter().any(|earlier| earlier == name);
        searched.truncate(MAX_SEARCHED_NAMES - 1);
        searched.push_front(stem.to_owned());
        was_searched
    }

    pub fn forget_reachability(&self) {
        *self.is_reachable.lock() = None;
    }

    /// Asks each server in turn, until one answers.
    pub async fn ask(&self, query: &[u8], transport: Transport, limit: Duration) -> Option<Vec<u8>> {
        for server in &self.servers {
            let asking = exchange(*server, query, transport);
            if let Ok(Ok(reply)) = timeout(limit / self.servers.len() as u32, asking).await {
                *self.is_reachable.lock() = Some(true);
                return Some(reply);
            }
        }
        self.is_reachable.lock().get_or_insert(false);
        None
    }

    /// Whether the servers have answered, and how long to wait for them.
    pub fn reachability(&self) -> (bool, Duration) {
        match *self.is_reachable.lock() {
            Some(true) => (true, TIMEOUT),
            Some(false) => (false, LATER_TRY),
            None => (false, FIRST_TRY),
        }
    }
}

async fn exchange(server: IpAddr, query: &[u8], transport: Transport) -> io::Result<Vec<u8>> {
    if transport == Transport::Tcp {
        let mut stream = TcpStream::connect((server, PORT)).await?;
        write_message(&mut stream, query).await?;
        return read_message(&mut stream).await;
    }
    let any: IpAddr = if server.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).await?;
    socket.connect((server, PORT)).await?;
    socket.send(query).await?;
    let mut reply = Vec::with_capacity(MAX_DATAGRAM_BYTES);
    socket.recv_buf(&mut reply).await?;
    Ok(reply)
}

pub async fn read_message(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut message = vec![0; stream.read_u16().await?.into()];
    stream.read_exact(&mut message).await?;
    Ok(message)
}

pub async fn write_message(stream: &mut TcpStream, message: &[u8]) -> io::Result<()> {
    stream.write_all(&[&(message.len() as u16).to_be_bytes(), message].concat()).await
}
