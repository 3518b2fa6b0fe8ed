//! The hosts that a sandbox has lately reached or been refused. Its agent keeps them, so the answer is not trusted.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use http::header::HOST;
use http::{Request, StatusCode};
use sandyard_protocol::headers;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::Team;
use crate::auth::Proof;
use crate::hold::{self, Intent};
use crate::record::Record;
use crate::refusal::{Cause, Refusal, explain};

const PATH: &str = "/v1/network/hosts";
const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_ANSWER_BYTES: usize = 512 << 10;

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct RecentHost {
    host: String,
    /// Null if only the name was looked up.
    port: Option<u16>,
    outcome: Outcome,
    count: u64,
    last_seen: String,
    /// Why it was blocked, or failed.
    message: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Outcome {
    Allowed,
    Blocked,
    Failed,
}

#[derive(Deserialize)]
struct Answer {
    data: Hosts,
}

#[derive(Deserialize)]
struct Hosts {
    hosts: Vec<RecentHost>,
}

impl Team {
    /// It neither wakes the sandbox nor keeps it awake.
    pub async fn recent_hosts(&self, sandbox: &Arc<Record>) -> Result<Vec<RecentHost>, Refusal> {
        if sandbox.route.is_none() || sandbox.suspended {
            return Err(Refusal::new(Cause::NotReady, "the sandbox is not running"));
        }
        let failed =
            |why: String| Refusal::new(Cause::BadGateway, format!("the sandbox did not list its hosts: {why}"));
        let _share = self.gateway.limits.request(sandbox, false)?;
        let asking = async {
            let mut lease =
                hold::connect_when_ready(self.gateway, &mut sandbox.clone(), Intent::Probe, Instant::now()).await?;
            let ticket = lease.ticket_for(&Proof::FleetKey(self.name.clone()));
            let request = Request::get(PATH).header(HOST, "sandbox").header(headers::TICKET, ticket);
            let request = request.body(Body::empty()).expect("its parts are constant");
            let answer = lease.send(request).await.map_err(|error| failed(explain(&error.into_error())))?;
            if answer.status() != StatusCode::OK {
                return Err(failed(format!("it answered with status {}", answer.status())));
            }
            let body = axum::body::to_bytes(Body::new(answer.into_body()), MAX_ANSWER_BYTES).await;
            let answer = serde_json::from_slice::<Answer>(&body.map_err(|error| failed(explain(&error)))?);
            Ok(answer.map_err(|_| failed("its answer cannot be read".to_owned()))?.data.hosts)
        };
        let hosts = tokio::time::timeout(TIMEOUT, asking).await;
        hosts.map_err(|_| failed(format!("it did not answer within {} s", TIMEOUT.as_secs())))?
    }
}
