//! The fleet: one address and one key for many sandboxes, by MCP, by REST and in a browser.
//!
//! Each is an ordinary Sandbox in the fleet's namespace, named after its team and session, and there is no other
//! database. `team` is the service that makes and changes them, within the chart's [`settings`] as [`allow`] checks
//! them. `mcp`, `containers` and `rest` are adapters over it. `reservation` lets a new sandbox answer from one of the
//! warm [`pools`] before the controller has written anything.

pub mod allow;
mod body;
mod containers;
pub mod envelope;
mod forward;
mod mcp;
mod metrics;
mod page;
pub mod pools;
mod query;
mod reservation;
mod rest;
pub mod session;
pub mod settings;
mod snapshot_index;
pub(crate) mod team;
pub mod tools;
pub mod usage;

use axum::Router;
use axum::response::Response;
use http::request::Parts;
use hyper::body::Incoming;
use kube::Api;
use sandyard_crds::{SandboxSnapshot, SandboxTemplate};
use sandyard_protocol::{credentials, hello};

use crate::Options;
use crate::call::Call;
use crate::origin::Origin;
use crate::record::{Record, Stored};
use crate::refusal::page::Advice;
use crate::refusal::{Cause, Refusal};
pub(crate) use metrics::TeamMetrics;
use pools::Pools;
use settings::Settings;
use snapshot_index::SnapshotIndex;
use team::Team;

pub(crate) struct Fleet {
    pub namespace: String,
    pub settings: Settings,
    pub buffers: body::Buffers,
    pub pools: Pools,
    pub snapshots: SnapshotIndex,
    pub snapshot_api: Api<SandboxSnapshot>,
    sandboxes: Api<Stored>,
    templates: Api<SandboxTemplate>,
    router: Router,
}

impl Fleet {
    pub fn new(client: kube::Client, namespace: &str, options: &Options) -> Self {
        Self {
            namespace: namespace.to_owned(),
            settings: options.fleet_settings.clone(),
            buffers: body::Buffers::default(),
            pools: Pools::new(format!("{:.8}", hello::nonce())),
            snapshots: SnapshotIndex::default(),
            snapshot_api: Api::namespaced(client.clone(), namespace),
            sandboxes: Api::namespaced(client.clone(), namespace),
            templates: Api::namespaced(client, namespace),
            router: crate::trace::name_routes(rest::router().merge(page::router())),
        }
    }

    /// Of a Sandbox in the fleet's namespace.
    pub fn record(&self, stored: &Stored) -> Record {
        let mut record = Record::read(stored, true);
        if let Some(member) = &mut record.member {
            member.fill_limits(&self.settings.default_resources);
        }
        record
    }

    pub async fn serve(
        &'static self,
        call: &mut Call,
        origin: &Origin,
        request: Parts,
        body: Incoming,
    ) -> Result<Response, Refusal> {
        let team = self.admit(call, origin, &request);
        let body = match &team {
            Ok(team) => Some(self.buffers.read(&team.name, body).await?),
            Err(_) => None,
        };
        let bytes = body.as_ref().map(|body| body.bytes.clone()).unwrap_or_default();
        // MCP is a proxy to the session's sandbox, whose connection stays with `call`, which a router cannot lend.
        if matches!(request.uri.path(), "/mcp" | "/mcp/") {
            return mcp::serve(call, origin, team?, request, bytes).await;
        }
        rest::serve(&self.router, call, origin, team, request, bytes).await
    }

    fn admit(&'static self, call: &mut Call, origin: &Origin, request: &Parts) -> Result<Team, Refusal> {
        let gateway = call.gateway;
        let found = credentials::candidates(&request.headers, request.uri.query(), None);
        let name = found.filter(|found| found.source.may_be_key()).find_map(|key| gateway.keyring.team_of(&key.value));
        let name = name.ok_or_else(|| {
            let (secret, namespace) = (&gateway.options.fleet_key_secret, &gateway.options.namespace);
            Refusal::new(Cause::Unauthorized, "this needs a fleet key")
                .hint(format!("send an entry of Secret {namespace}/{secret} as `Authorization: Bearer KEY`"))
                .advise(Advice {
                    title: "This address is for programs",
                    text: "It needs a fleet key. The fleet page shows a key's sandboxes in a browser.",
                    has_key_form: false,
                    links: vec![("Go to the fleet page", origin.url("/"))],
                })
        })?;
        call.credential = "fleet-key";
        call.team = Some(name.clone());
        Ok(Team::new(gateway, self, name))
    }
}
