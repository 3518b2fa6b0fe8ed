//! Connections to agents, between real sockets.

use sandyard_protocol::hello::{Channel, WITHOUT_TLS};
use sandyard_protocol::tls::{self, Server};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

/// The caller's view of a new connection, and the agent's. With no `server`, it is an agent from before TLS.
async fn channels(server: Option<Server>) -> (Channel, Channel) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let agent = async {
        loop {
            let socket = listener.accept().await.unwrap().0;
            let (mut stream, channel) = tls::accept_on_agent(socket, server.as_ref()).await.unwrap();
            if stream.read_u8().await.unwrap() == b'G' {
                break channel;
            }
            stream.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n").await.unwrap();
        }
    };
    let caller = async {
        let (mut stream, channel) = tls::connect_to_agent(listener.local_addr().unwrap(), |_| Ok(())).await.unwrap();
        stream.write_all(b"G").await.unwrap();
        channel
    };
    tokio::join!(caller, agent)
}

#[tokio::test]
async fn both_ends_see_the_agents_certificate() {
    let (caller, agent) = channels(Some(Server::random())).await;
    assert!(caller.certificate.is_some() && caller.certificate == agent.certificate);
    assert_ne!(caller.certificate, channels(Some(Server::random())).await.0.certificate);
    assert!(!caller.nonce("").starts_with(WITHOUT_TLS));
}

#[tokio::test]
async fn an_agent_from_before_tls_is_greeted_with_a_nonce_that_later_ones_refuse() {
    let (caller, _) = channels(None).await;
    assert!(caller.certificate.is_none() && caller.nonce("").starts_with(WITHOUT_TLS));
}

#[tokio::test]
async fn the_key_exchange_is_the_quick_one() {
    let (server, listener) = (Server::random(), TcpListener::bind("127.0.0.1:0").await.unwrap());
    let accepting = async { server.accept(listener.accept().await.unwrap().0).await.unwrap() };
    let (_open, connected) = tokio::join!(accepting, tls::connect(listener.local_addr().unwrap(), server.public_key()));
    let group = connected.unwrap().get_ref().1.negotiated_key_exchange_group().unwrap().name();
    assert_eq!(group, rustls::NamedGroup::X25519);
}
