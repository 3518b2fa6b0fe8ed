//! The pod's name server. Where the network is closed it answers by itself, so that no lookup carries data out.

use std::io;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::Arc;
use std::time::Duration;

use hickory_proto::op::{Message, OpCode, ResponseCode};
use hickory_proto::rr::rdata::A;
use hickory_proto::rr::{RData, Record, RecordType};
use rustix::net::{AddressFamily, SocketFlags, SocketType, sockopt};
use sandyard_core::privileges;
use sandyard_protocol::egress::tunnel::{Answer, Outcome, missing_rule};
use sandyard_protocol::egress::{NAME_SERVER, OtherNames, name};
use tokio::net::UdpSocket;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::network::{Grant, Network};
use crate::resolver::{MAX_DATAGRAM_BYTES, PORT, TIMEOUT, Transport, read_message, write_message};
use crate::{listeners, tunnel};

/// Further queries wait in the socket.
const MAX_QUERIES_IN_PROGRESS: usize = 1024;
const MAX_TCP_CLIENTS: usize = 64;
/// Short, so that programs follow a change of the rules.
const TTL_SECONDS: u32 = 5;
/// The host itself works without its real addresses, so it does not wait long for them.
const REAL_ADDRESS_TIMEOUT: Duration = Duration::from_secs(1);
/// An answer must fit in 512 bytes.
const MAX_REAL_ADDRESSES: usize = 8;

/// Starts to answer over UDP, or says why it cannot.
pub fn start(network: &Arc<Network>) -> Result<(), String> {
    if !network.resolver.is_first {
        return Err(format!("the first name server in /etc/resolv.conf is not the agent's {NAME_SERVER}"));
    }
    let socket = bind().map_err(|error| format!("the agent cannot listen on {NAME_SERVER}:{PORT}: {error}"))?;
    tokio::spawn(serve(network.clone(), Arc::new(socket)));
    Ok(())
}

fn bind() -> io::Result<UdpSocket> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = rustix::net::socket_with(AddressFamily::INET, SocketType::DGRAM, flags, None)?;
    // A name server of the user's can then have this port of every other address.
    sockopt::set_socket_reuseaddr(&socket, true)?;
    privileges::with_root_if_any(|| rustix::net::bind(&socket, &SocketAddrV4::new(NAME_SERVER, PORT)))?;
    UdpSocket::from_std(socket.into())
}

async fn serve(network: Arc<Network>, socket: Arc<UdpSocket>) {
    let (permits, mut buffer) = (Arc::new(Semaphore::new(MAX_QUERIES_IN_PROGRESS)), vec![0; MAX_DATAGRAM_BYTES]);
    while let Ok(permit) = permits.clone().acquire_owned().await {
        let Ok((length, client)) = socket.recv_from(&mut buffer).await else { continue };
        let (network, socket, query) = (network.clone(), socket.clone(), buffer[..length].to_vec());
        tokio::spawn(async move {
            if let Some(reply) = answer(&network, &query, Transport::Udp).await {
                let _ = socket.send_to(&reply, client).await;
            }
            drop(permit);
        });
    }
}

/// Programs fetch a long answer over TCP. Until the agent is their only server, they get it from the next one.
pub fn start_tcp(network: &Arc<Network>) {
    let Ok(listener) = listeners::listen(NAME_SERVER, PORT) else { return };
    let (network, permits) = (network.clone(), Arc::new(Semaphore::new(MAX_TCP_CLIENTS)));
    tokio::spawn(async move {
        while let Ok(permit) = permits.clone().acquire_owned().await {
            let (network, mut client) = (network.clone(), listeners::accept(&listener).await);
            tokio::spawn(async move {
                while let Ok(Ok(query)) = timeout(TIMEOUT, read_message(&mut client)).await
                    && let Some(reply) = answer(&network, &query, Transport::Tcp).await
                    && write_message(&mut client, &reply).await.is_ok()
                {}
                drop(permit);
            });
        }
    });
}

struct Lookup<'a> {
    network: &'a Arc<Network>,
    grant: Arc<Grant>,
    bytes: &'a [u8],
    message: Message,
    kind: RecordType,
    transport: Transport,
}

async fn answer(network: &Arc<Network>, bytes: &[u8], transport: Transport) -> Option<Vec<u8>> {
    let (grant, message) = (network.grant(), Message::from_vec(bytes).ok()?);
    let question = message.queries.first()?;
    let (name, kind) = (name::normalize(&question.name().to_ascii()), question.query_type());
    let lookup = Lookup { network, grant: grant.clone(), bytes, message, kind, transport };
    let Some(name) = name else { return lookup.other(None).await };
    // The resolver goes on to the allowed name itself.
    if !grant.names_exactly(&name) && network.resolver.stems(&name).any(|stem| grant.allows(stem)) {
        return lookup.reply(ResponseCode::NXDomain, Vec::new());
    }
    if grant.allows(&name) { lookup.allowed(&name).await } else { lookup.other(Some(name)).await }
}

impl Lookup<'_> {
    async fn allowed(&self, name: &str) -> Option<Vec<u8>> {
        let is_open = self.grant.access.other_names == OtherNames::Resolve;
        match self.kind {
            RecordType::A => {}
            // These could hold addresses that lead past the gateway.
            RecordType::AAAA | RecordType::HTTPS | RecordType::SVCB | RecordType::ANY => return self.no_records(),
            _ if is_open => return self.other(None).await,
            _ => return self.no_records(),
        }
        // On an open network the host's other ports stay open. A program that is refused on loopback tries the next address.
        let real = if is_open { self.ask(REAL_ADDRESS_TIMEOUT).await } else { None };
        let real = real.and_then(|reply| Message::from_vec(&reply).ok());
        // A wildcard over a search domain would otherwise take every name there is.
        if real.as_ref().is_some_and(|real| real.metadata.response_code == ResponseCode::NXDomain)
            && !self.grant.names_exactly(name)
            && self.network.resolver.stems(name).next().is_some()
        {
            return self.reply(ResponseCode::NXDomain, Vec::new());
        }
        let Some(own) = self.network.open(&self.grant, name) else {
            return self.reply(ResponseCode::NXDomain, Vec::new());
        };
        let real = real.iter().flat_map(|real| &real.answers).filter_map(|record| match record.data {
            RData::A(A(address)) => Some(address),
            _ => None,
        });
        self.reply(ResponseCode::NoError, [own].into_iter().chain(real.take(MAX_REAL_ADDRESSES)).collect())
    }

    async fn other(&self, name: Option<String>) -> Option<Vec<u8>> {
        let resolver = &self.network.resolver;
        let (is_open, limit) = match self.grant.access.other_names {
            OtherNames::Resolve => (true, Some(TIMEOUT)),
            OtherNames::Try => {
                let (has_answered, limit) = resolver.reachability();
                (has_answered, Some(limit))
            }
            OtherNames::Refuse => (false, None),
        };
        if let Some(limit) = limit
            && let Some(reply) = self.ask(limit).await
        {
            return Some(reply);
        }
        if is_open {
            return self.reply(ResponseCode::ServFail, Vec::new());
        }
        // Programs ask for these beside an address, or after one.
        let is_incidental = matches!(self.kind, RecordType::AAAA | RecordType::HTTPS | RecordType::PTR);
        if let Some(name) = name.filter(|name| !is_incidental && resolver.was_asked_for(name)) {
            let answer = Answer { outcome: Outcome::Blocked, message: Some(missing_rule(&name, None)) };
            self.network.history.record(&name, None, answer);
            tokio::spawn(tunnel::report(self.network.clone(), name));
        }
        // After any other failure a program would wait for the next server.
        self.reply(ResponseCode::NXDomain, Vec::new())
    }

    async fn ask(&self, limit: Duration) -> Option<Vec<u8>> {
        self.network.resolver.ask(self.bytes, self.transport, limit).await
    }

    fn no_records(&self) -> Option<Vec<u8>> {
        self.reply(ResponseCode::NoError, Vec::new())
    }

    fn reply(&self, code: ResponseCode, addresses: Vec<Ipv4Addr>) -> Option<Vec<u8>> {
        let question = self.message.queries.first()?;
        let mut reply = Message::error_msg(self.message.metadata.id, OpCode::Query, code);
        reply.metadata.recursion_desired = self.message.metadata.recursion_desired;
        reply.metadata.recursion_available = true;
        let record = |address| Record::from_rdata(question.name().clone(), TTL_SECONDS, RData::A(A(address)));
        reply.add_query(question.clone()).add_answers(addresses.into_iter().map(record));
        reply.to_vec().ok()
    }
}
