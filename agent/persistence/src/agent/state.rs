//! The state of a sandbox's saved files. One thread owns it, and is root if the agent can be.

use std::sync::Arc;

use sandyard_core::Context;
use sandyard_core::process::ChangeMark;
use sandyard_protocol::files::FilesAccess;
use sandyard_protocol::tls::PublicKey;
use sandyard_snapshot::Time;
use tokio::runtime::Handle;

use super::client::{self, Client};
use super::container::Container;
use super::processes::Sandbox;
use crate::{Mounts, Result, Tracker};

pub struct PersistenceState {
    pub sandbox: Sandbox,
    pub container: &'static Container,
    pub tracker: Tracker,
    /// With the key that it trusts, which changes with the root secret.
    http: Option<(reqwest::Client, PublicKey)>,
    /// The instant that the latest save shows.
    pub saved_at: Option<Time>,
    /// The store's limit for a save, once this server has opened the files.
    pub limit_bytes: Option<u64>,
    /// Until the first change, there is nothing to save but what the agent wrote for itself before this instant.
    pub untouched_since: Option<Time>,
    /// Volumes that the restore left alone, and the `settled_before` of its save.
    pub unrecognised: Option<(Mounts, Time)>,
    /// Taken before the latest save that succeeded.
    pub mark: Option<ChangeMark>,
    /// Unknown until the workspace is first measured.
    pub workspace_fits: Option<bool>,
    pub has_named_unreadable: bool,
}

impl PersistenceState {
    pub fn new(context: Context, runtime: Handle, container: &'static Container) -> Self {
        Self {
            sandbox: Sandbox { context, runtime },
            container,
            tracker: Tracker::new(container.image.clone()),
            http: None,
            saved_at: None,
            limit_bytes: None,
            untouched_since: None,
            unrecognised: None,
            mark: None,
            workspace_fits: None,
            has_named_unreadable: false,
        }
    }

    pub fn context(&self) -> &Context {
        &self.sandbox.context
    }

    pub fn client(&mut self, access: &FilesAccess) -> Result<Arc<Client>> {
        let http = match self.http.take() {
            Some((http, key)) if key == access.store_key => http,
            _ => client::http(&access.store_key)?,
        };
        self.http = Some((http.clone(), access.store_key.clone()));
        let runtime = self.sandbox.runtime.clone();
        Ok(Arc::new(Client { http, runtime, address: access.address, token: access.token.clone() }))
    }
}

/// That of the binding in force.
pub fn access(context: &Context) -> Option<FilesAccess> {
    context.binding().borrow().as_ref()?.files.clone()
}

pub fn milliseconds(time: Time) -> i64 {
    time.seconds.saturating_mul(1000).saturating_add(i64::from(time.nanos / 1_000_000))
}
