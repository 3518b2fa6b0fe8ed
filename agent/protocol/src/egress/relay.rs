//! Moves the bytes of a tunnel between two sockets, at either end of it.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use rustix::net::{Shutdown, sockopt};
use rustix::pipe::{PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice};
use tokio::io::Interest;
use tokio::net::TcpStream;

const BUFFER_BYTES: usize = 16 << 10;
const PIPE_BYTES: usize = 1 << 20;
/// Linux counts pipes against a quota that all of a node's sandboxes share, so only a busy stream holds one.
const PIPE_IDLE: Duration = Duration::from_millis(200);
/// TLS sends 16 KiB at a time, and waking for each record costs more than moving it. So a long stream is read in batches.
const BATCH_BYTES: libc::c_int = 256 << 10;
/// A stream counts as long once this much has passed, and again after each batch that was late.
const BATCH_AFTER_BYTES: usize = 4 << 20;
/// How long the end of a stream may wait for a batch to fill.
const BATCH_WAIT: Duration = Duration::from_millis(1);
/// Probes find a peer that vanished, and keep address translators from forgetting a silent connection.
const PROBE_INTERVAL: Duration = Duration::from_secs(30);

pub fn tune(stream: &TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    sockopt::set_socket_keepalive(stream, true)?;
    sockopt::set_tcp_keepidle(stream, PROBE_INTERVAL)?;
    Ok(sockopt::set_tcp_keepintvl(stream, PROBE_INTERVAL)?)
}

/// Makes closing the socket a reset, so that its peer cannot take a broken stream for a whole one.
pub fn reset_on_close(stream: impl std::os::fd::AsFd) {
    let _ = sockopt::set_socket_linger(stream, Some(Duration::ZERO));
}

/// Copies until `from` ends, and passes the end on. It fails only if `from` does. When `to` stops taking bytes, it may
/// still have sent an answer, which the other direction must deliver.
pub async fn copy(from: &TcpStream, to: &TcpStream, count: &AtomicU64) -> io::Result<()> {
    let mut buffer = vec![0; BUFFER_BYTES];
    loop {
        let length = from.async_io(Interest::READABLE, || Ok(rustix::io::read(from, &mut buffer[..])?)).await?;
        if length == 0 {
            let _ = rustix::net::shutdown(to, Shutdown::Write);
            return Ok(());
        }
        if write_all(to, &buffer[..length]).await.is_err() {
            return Ok(());
        }
        count.fetch_add(length as u64, Ordering::Relaxed);
        if length == BUFFER_BYTES
            && let Ok(pipe) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)
            && !splice_while_busy(from, to, pipe, count).await?
        {
            return Ok(());
        }
    }
}

/// Moves bytes inside the kernel until `from` pauses or ends. Returns whether `to` still takes them.
async fn splice_while_busy(
    from: &TcpStream,
    to: &TcpStream,
    (output, input): (OwnedFd, OwnedFd),
    count: &AtomicU64,
) -> io::Result<bool> {
    let _ = fcntl_setpipe_size(&input, PIPE_BYTES);
    let flags = SpliceFlags::MOVE | SpliceFlags::NONBLOCK;
    let (mut batching, mut unbatched_bytes) = (None, 0);
    loop {
        let fill = from.async_io(Interest::READABLE, || Ok(splice(from, None, &input, None, PIPE_BYTES, flags)?));
        let timeout = if batching.is_some() { BATCH_WAIT } else { PIPE_IDLE };
        let mut waiting = match tokio::time::timeout(timeout, fill).await {
            Ok(filled) => filled?,
            Err(_) if batching.take().is_some() => continue,
            Err(_) => 0,
        };
        if waiting == 0 {
            return Ok(true);
        }
        if batching.is_none() {
            unbatched_bytes += waiting;
            if unbatched_bytes >= BATCH_AFTER_BYTES {
                (batching, unbatched_bytes) = (Some(Batching::start(from)), 0);
            }
        }
        while waiting > 0 {
            let drain = to.async_io(Interest::WRITABLE, || Ok(splice(&output, None, to, None, waiting, flags)?));
            let Ok(moved @ 1..) = drain.await else { return Ok(false) };
            count.fetch_add(moved as u64, Ordering::Relaxed);
            waiting -= moved;
        }
    }
}

/// While it lives, the socket reports that it is readable only for a whole batch, or at its end.
struct Batching<'a>(&'a TcpStream);

impl<'a> Batching<'a> {
    fn start(stream: &'a TcpStream) -> Self {
        set_receive_low_watermark(stream, BATCH_BYTES);
        Self(stream)
    }
}

impl Drop for Batching<'_> {
    /// Linux then reports the bytes that are waiting.
    fn drop(&mut self) {
        set_receive_low_watermark(self.0, 1);
    }
}

#[expect(unsafe_code, reason = "`SO_RCVLOWAT` has no safe interface")]
fn set_receive_low_watermark(stream: &TcpStream, bytes: libc::c_int) {
    let (value, size) = ((&raw const bytes).cast(), size_of_val(&bytes) as libc::socklen_t);
    // SAFETY: the socket is open, and the kernel only reads `size` bytes at `value`.
    unsafe { libc::setsockopt(stream.as_raw_fd(), libc::SOL_SOCKET, libc::SO_RCVLOWAT, value, size) };
}

pub async fn write_all(to: &TcpStream, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        let written = to.async_io(Interest::WRITABLE, || Ok(rustix::io::write(to, bytes)?)).await?;
        bytes = &bytes[written..];
    }
    Ok(())
}
