//! The bytes of a WebSocket, both ways.

use std::time::Duration;

use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};

use crate::auth::Proof;
use crate::call::Call;
use crate::index::Locator;
use crate::record::Record;

const BUFFER_BYTES: usize = 32 << 10;
/// How long one direction may go on after the other has ended.
const LINGER: Duration = Duration::from_secs(10);

pub struct Tunnel {
    client: OnUpgrade,
    sandbox: OnUpgrade,
    proof: Option<Proof>,
}

impl Tunnel {
    pub fn new(client: OnUpgrade, sandbox: OnUpgrade, proof: Option<Proof>) -> Self {
        Self { client, sandbox, proof }
    }

    /// Ends when either side does, or when the credential that let the caller in no longer opens the sandbox.
    pub async fn relay(self, call: Box<Call>) {
        let (Ok((client, sandbox)), Some(opened)) = (tokio::try_join!(self.client, self.sandbox), &call.sandbox) else {
            return;
        };
        let (from_client, to_client) = tokio::io::split(TokioIo::new(client));
        let (from_sandbox, to_sandbox) = tokio::io::split(TokioIo::new(sandbox));
        let revoked = |now: Option<&Record>| {
            let left_team = |now: &Record| call.team.is_some() && now.team() != call.team.as_deref();
            let ticket_ended = |now: &Record| matches!(&self.proof, Some(Proof::Ticket(ticket)) if now.salt != opened.salt || now.is_signed_out(ticket));
            now.is_none_or(|now| {
                now.uid != opened.uid || now.digest != opened.digest || left_team(now) || ticket_ended(now)
            })
        };
        let fleet_key_revoked = async {
            match &call.team {
                Some(team) => call.gateway.keyring.revoked(team).await,
                None => std::future::pending().await,
            }
        };
        let (inward, outward) = (Box::pin(copy(from_client, to_sandbox)), Box::pin(copy(from_sandbox, to_client)));
        let both = async {
            let (_, other) = futures::future::select(inward, outward).await.factor_first();
            let _ = tokio::time::timeout(LINGER, other).await;
        };
        tokio::select! {
            () = both => {}
            () = fleet_key_revoked => {}
            _ = call.gateway.index.wait(Locator::Key(&opened.key), revoked) => {}
        }
    }
}

async fn copy(from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) {
    let _ = tokio::io::copy_buf(&mut BufReader::with_capacity(BUFFER_BYTES, from), &mut to).await;
    let _ = to.shutdown().await;
}
