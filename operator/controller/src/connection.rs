//! One HTTP connection to a pod or to the store, with a bound on what is read from it.

use std::net::{IpAddr, SocketAddr};

use bytes::Bytes;
use http::{Method, Request, Response, header};
use http_body_util::{BodyExt, Full, Limited};
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use sandyard_protocol::hello::Channel;
use sandyard_protocol::tls::{self, PublicKey};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_util::either::Either;
use tokio_util::task::AbortOnDropHandle;

const MAX_ANSWER_BYTES: usize = 32 << 10;

pub struct Connection {
    pub own_address: IpAddr,
    sender: SendRequest<Full<Bytes>>,
    _driver: AbortOnDropHandle<hyper::Result<()>>,
}

impl Connection {
    /// The other end has yet to prove who it is.
    pub async fn to_agent(address: SocketAddr) -> anyhow::Result<(Self, Channel)> {
        let (stream, channel) = tls::connect_to_agent(address, |socket| socket.set_nodelay(true)).await?;
        let own = match &stream {
            Either::Left(encrypted) => encrypted.get_ref().0.local_addr()?,
            Either::Right(plain) => plain.local_addr()?,
        };
        Ok((Self::new(own, stream).await?, channel))
    }

    pub async fn to_store(address: SocketAddr, key: &PublicKey) -> anyhow::Result<Self> {
        let stream = tls::connect(address, key).await?;
        Self::new(stream.get_ref().0.local_addr()?, stream).await
    }

    /// For a request that holds no secret.
    pub async fn plain(address: SocketAddr) -> anyhow::Result<Self> {
        let stream = TcpStream::connect(address).await?;
        Self::new(stream.local_addr()?, stream).await
    }

    async fn new(
        own: SocketAddr,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    ) -> anyhow::Result<Self> {
        let (sender, driver) = http1::handshake(TokioIo::new(stream)).await?;
        Ok(Self { own_address: own.ip(), sender, _driver: AbortOnDropHandle::new(tokio::spawn(driver)) })
    }

    pub async fn send(
        &mut self,
        method: Method,
        path: &str,
        extra: Option<(header::HeaderName, &str)>,
        body: Vec<u8>,
    ) -> anyhow::Result<Response<Bytes>> {
        let mut request = Request::builder().method(method).uri(path).header(header::HOST, "sandbox");
        if let Some((name, value)) = extra {
            request = request.header(name, value);
        }
        self.sender.ready().await?;
        let (head, body) = self.sender.send_request(request.body(body.into())?).await?.into_parts();
        let body = Limited::new(body, MAX_ANSWER_BYTES).collect().await.map_err(anyhow::Error::from_boxed)?;
        Ok(Response::from_parts(head, body.to_bytes()))
    }
}
