//! A loopback address for each allowed name that has been looked up, and a socket there for each of its ports.
//!
//! Linux lets no program listen on a port of every address while another listens on that port of one. So a port is
//! taken only once a name needs it, and can be given back.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sandyard_core::privileges;
use sandyard_protocol::pod::{API_PORT, API_PORT_VARIABLE, CONTROL_PORT};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio_util::task::AbortOnDropHandle;

/// Addresses come from 127.128.0.0/10.
const FIRST_ADDRESS: u32 = Ipv4Addr::new(127, 128, 0, 0).to_bits();
const ADDRESS_MASK: u32 = (1 << 22) - 1;
/// A wildcard matches any number of names. Past this many ports, the least recently looked up names are dropped.
const MAX_PORTS: usize = 2048;
const BACKLOG: u32 = 1024;
/// The pause after a failure such as having no file descriptor left.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(50);

static OWN_PORTS: LazyLock<[u16; 2]> = LazyLock::new(|| {
    [std::env::var(API_PORT_VARIABLE).ok().and_then(|port| port.parse().ok()).unwrap_or(API_PORT), CONTROL_PORT]
});

pub trait Acceptor: Fn(TcpStream, String, u16) + Clone + Send + 'static {}
impl<F: Fn(TcpStream, String, u16) + Clone + Send + 'static> Acceptor for F {}

pub struct Unreachable {
    pub port: u16,
    pub error: io::Error,
}

enum Port {
    Listening {
        _task: AbortOnDropHandle<()>,
    },
    /// The agent's own socket on every address hands these connections over.
    Intercepted,
    Unavailable,
}

struct Host {
    name: String,
    ports: BTreeMap<u16, Port>,
    looked_up_at: Instant,
}

#[derive(Default)]
pub struct Listeners(Mutex<HashMap<Ipv4Addr, Host>>);

impl Listeners {
    /// Returns the name's address unless none of its ports is available, and any problems that have not been reported
    /// yet.
    pub fn open(&self, name: &str, ports: &[u16], accept: &impl Acceptor) -> (Option<Ipv4Addr>, Vec<Unreachable>) {
        let mut hosts = self.0.lock();
        let address = address_for(name, &hosts);
        if !hosts.contains_key(&address) {
            make_room(&mut hosts, ports.len());
        }
        let new = || Host { name: name.to_owned(), ports: BTreeMap::new(), looked_up_at: Instant::now() };
        let host = hosts.entry(address).or_insert_with(new);
        host.looked_up_at = Instant::now();
        let problems = host.listen(address, ports, accept);
        if host.ports.values().all(|port| matches!(port, Port::Unavailable)) {
            hosts.remove(&address);
            return (None, problems);
        }
        (Some(address), problems)
    }

    /// Follows new rules, since programs remember an address for a while.
    pub fn update(&self, ports_of: impl Fn(&str) -> Vec<u16>, accept: &impl Acceptor) {
        self.0.lock().retain(|address, host| {
            let ports = ports_of(&host.name);
            host.listen(*address, &ports, accept);
            // The next lookup tries these again, and says so.
            host.ports.retain(|_, port| !matches!(port, Port::Unavailable));
            !ports.is_empty()
        });
    }

    /// Stops listening on the chosen ports until a name that has them is looked up again. Returns those that it held.
    pub fn release(&self, is_chosen: impl Fn(u16) -> bool) -> Vec<u16> {
        let mut released = BTreeSet::new();
        for host in self.0.lock().values_mut() {
            let held =
                host.ports.extract_if(.., |number, port| is_chosen(*number) && matches!(port, Port::Listening { .. }));
            released.extend(held.map(|(number, _)| number));
        }
        released.into_iter().collect()
    }

    pub fn host_at(&self, address: IpAddr) -> Option<String> {
        let IpAddr::V4(address) = address else { return None };
        self.0.lock().get(&address).map(|host| host.name.clone())
    }

    pub fn hosts(&self) -> Vec<(String, Ipv4Addr)> {
        self.0.lock().iter().map(|(address, host)| (host.name.clone(), *address)).collect()
    }
}

impl Host {
    fn listen(&mut self, address: Ipv4Addr, ports: &[u16], accept: &impl Acceptor) -> Vec<Unreachable> {
        self.ports.retain(|port, _| ports.contains(port));
        let mut problems = Vec::new();
        for &port in ports {
            if OWN_PORTS.contains(&port) {
                self.ports.insert(port, Port::Intercepted);
            } else if matches!(self.ports.get(&port), None | Some(Port::Unavailable)) {
                match listen(address, port) {
                    Ok(listener) => {
                        let task = tokio::spawn(serve(listener, self.name.clone(), port, accept.clone()));
                        self.ports.insert(port, Port::Listening { _task: AbortOnDropHandle::new(task) });
                    }
                    Err(error) => {
                        let is_news = self.ports.insert(port, Port::Unavailable).is_none();
                        problems.extend(is_news.then_some(Unreachable { port, error }));
                    }
                }
            }
        }
        problems
    }
}

/// It comes from the name, so that an address which a program remembers does not later lead to another host.
fn address_for(name: &str, hosts: &HashMap<Ipv4Addr, Host>) -> Ipv4Addr {
    let mut hasher = DefaultHasher::new();
    loop {
        name.hash(&mut hasher);
        let address = Ipv4Addr::from_bits(FIRST_ADDRESS | (hasher.finish() as u32 & ADDRESS_MASK));
        if hosts.get(&address).is_none_or(|host| host.name == name) {
            return address;
        }
    }
}

fn make_room(hosts: &mut HashMap<Ipv4Addr, Host>, needed: usize) {
    while hosts.values().map(|host| host.ports.len().max(1)).sum::<usize>() + needed > MAX_PORTS
        && let Some(oldest) = hosts.iter().min_by_key(|(_, host)| host.looked_up_at).map(|(address, _)| *address)
    {
        hosts.remove(&oldest);
    }
}

pub fn listen(address: Ipv4Addr, port: u16) -> io::Result<TcpListener> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    privileges::with_root_if_any(|| socket.bind((address, port).into()))?;
    socket.listen(BACKLOG)
}

pub async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => return stream,
            Err(_) => tokio::time::sleep(ACCEPT_BACKOFF).await,
        }
    }
}

async fn serve(listener: TcpListener, name: String, port: u16, acceptor: impl Acceptor) {
    loop {
        let stream = accept(&listener).await;
        acceptor(stream, name.clone(), port);
    }
}
