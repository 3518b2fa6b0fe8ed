//! The steps that call a sandbox's agent. This is the only place where secrets are added to a decision's binding.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use sandyard_crds::Sandbox;
use sandyard_protocol::binding::Binding;
use sandyard_protocol::control::{BindingReport, SaveReport, SaveRequest};
use sandyard_protocol::egress::{Caller, EgressAccess};
use sandyard_protocol::files::FilesAccess;
use sandyard_protocol::hello;
use sandyard_protocol::store::PORT;

use super::Run;
use crate::facts::PodFacts;
use crate::problem::Problem;
use crate::sandbox::{BindingSpec, FilesSpec, Observed};
use crate::{agent, store};

impl Run<'_> {
    pub(super) async fn bind(
        &mut self,
        sandbox: &Sandbox,
        pod: &PodFacts,
        key_digest: &str,
        binding_spec: BindingSpec,
    ) -> Result<BindingReport, Problem> {
        let (BindingSpec { info, start_command, paused, files, egress }, root) = (binding_spec, &self.keys.root);
        let files = files.zip(sandbox.files()).map(|(binding_spec, files)| {
            let FilesSpec { store, id: _, image, fresh, saves, replace_workspace } = binding_spec;
            let token = store::grant(sandbox, files).sign(root);
            let (address, store_key) = ((store, PORT).into(), self.keys.store_key.clone());
            FilesAccess { address, store_key, token, image, fresh, saves, replace_workspace }
        });
        let credential = Caller { sandbox_uid: &self.uid, pod_name: &pod.name }.credential(root);
        let binding = Binding {
            number: 0,
            pod_uid: pod.uid.clone(),
            sandbox_uid: self.uid.clone(),
            namespace: self.name.namespace().to_owned(),
            name: self.name.name().to_owned(),
            ticket_secret: self.keys.ticket_secret(sandbox, key_digest)?,
            env: self.results.env.as_ref().map(|env| env.values.clone()).unwrap_or_default(),
            pod: info,
            start_command,
            paused,
            files,
            egress: egress.map(|egress| EgressAccess { credential, ..egress }),
        };
        (self.save_id, self.history.save_id) = (None, None);
        let report = agent::bind(pod, binding, &self.keys.signing).await?;
        (self.history.outage, self.history.asked_at) = (None, Some(Timestamp::now()));
        Ok(report)
    }

    pub(super) async fn ask_idle(
        &mut self,
        observed: &Observed,
        pod: &PodFacts,
        key_digest: &str,
        sleep_after: Option<Duration>,
    ) -> Result<(), Problem> {
        let report =
            agent::ask_idle(pod, &self.keys.ticket_secret(&observed.sandbox, key_digest)?, sleep_after).await?;
        let now = Timestamp::now();
        self.history.last_activity = now.checked_sub(Duration::from_millis(report.idle_ms)).ok();
        (self.history.asked_at, self.results.idle_report) = (Some(now), Some(report));
        Ok(())
    }

    pub(super) async fn save(&mut self, observed: &Observed, pod: &PodFacts, key_digest: &str) -> Result<(), Problem> {
        let request = SaveRequest { id: self.save_id.take().unwrap_or_else(hello::nonce), snapshot_token: None };
        let report = self.context.save(pod, &self.keys.ticket_secret(&observed.sandbox, key_digest)?, &request).await?;
        self.history.save_id = (report == SaveReport::Saving).then_some(request.id);
        self.history.note_save(&report, Timestamp::now());
        self.results.save_report = Some(report);
        Ok(())
    }
}
