//! Drains a request body that its handler did not read, as when it refuses the request.
//!
//! Otherwise the connection would close with no warning, during the client's next request or during its upload, before
//! it has seen the error.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::Request;
use http::header;
use http_body_util::{BodyExt, Limited};
use hyper::body::{Body as HttpBody, Frame, Incoming, SizeHint};

const MAX_DISCARDED_BYTES: usize = 256 << 20;
const DISCARD_TIMEOUT: Duration = Duration::from_secs(10);

pub fn discard_when_dropped(request: Request<Incoming>) -> Request {
    // Such a client sends nothing until it is asked to, and reading would ask.
    let waits = request.headers().contains_key(header::EXPECT);
    request.map(|body| if waits || body.is_end_stream() { Body::new(body) } else { Body::new(DrainOnDrop(Some(body))) })
}

/// `None` once it has ended.
struct DrainOnDrop(Option<Incoming>);

impl HttpBody for DrainOnDrop {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let Some(body) = &mut self.0 else { return Poll::Ready(None) };
        let frame = ready!(Pin::new(body).poll_frame(task));
        self.0.take_if(|_| !matches!(frame, Some(Ok(_))));
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.0.as_ref().is_none_or(Incoming::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.0.as_ref().map_or(SizeHint::with_exact(0), Incoming::size_hint)
    }
}

impl Drop for DrainOnDrop {
    fn drop(&mut self) {
        if let Some(body) = self.0.take().filter(|body| !body.is_end_stream())
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let mut body = Limited::new(body, MAX_DISCARDED_BYTES);
            let discard = async move { while let Some(Ok(_)) = body.frame().await {} };
            runtime.spawn(async { tokio::time::timeout(DISCARD_TIMEOUT, discard).await });
        }
    }
}
