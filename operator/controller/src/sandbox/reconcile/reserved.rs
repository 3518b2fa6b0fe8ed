//! Observing a sandbox's reserved pod, and carrying out a [`ReservedStep`].

use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use sandyard_crds::Sandbox;

use super::{Run, RunError};
use crate::agent;
use crate::cluster::{Name, owner_work};
use crate::context::Context;
use crate::facts::PodFacts;
use crate::pool::Bound;
use crate::sandbox::{Reserved, ReservedStep, transitions};

/// Ends a reservation that no longer counts. The pool deletes a pod that its sandbox has not taken.
pub(super) fn release(context: &Context, name: &Name) {
    let sandbox = context.cluster.sandboxes.valid(name).filter(|it| it.metadata.deletion_timestamp.is_none());
    let pod = context.reservations.lock().release(name, sandbox.as_deref());
    pod.inspect(|pod| enqueue_pool(context, pod));
}

fn enqueue_pool(context: &Context, name: &Name) {
    let pod = context.cluster.pods.get(name).filter(|pod| pod.owner.kind == "SandboxTemplate");
    if let Some(work) = pod.and_then(|pod| owner_work(name, &pod.owner)) {
        context.queue.add(work);
    }
}

impl Run<'_> {
    pub(super) fn observe_reserved(&self, sandbox: &Sandbox) -> Option<Reserved> {
        let name = sandbox.reserved_pod().filter(|_| self.context.is_fleet(self.name.namespace()))?;
        let may_have = |pod: &Arc<PodFacts>| pod.owner.kind == "SandboxTemplate" || pod.owner.uid == self.uid;
        let pod = self.context.cluster.pods.get(&self.name.sibling(name)).filter(may_have);
        let reservations = self.context.reservations.lock();
        let (bound, burst_ends_at) = (reservations.state(sandbox), reservations.burst_ends_at(Timestamp::now()));
        (bound != Bound::Never).then_some(Reserved { pod, bound, burst_ends_at })
    }

    pub(super) async fn execute_reserved(
        &mut self,
        step: ReservedStep,
        sandbox: &Arc<Sandbox>,
    ) -> Result<(), RunError> {
        let (context, root, now) = (self.context, &self.keys.root, Timestamp::now());
        let digest = root.first_key_digest(&self.uid);
        let is_bound = match step {
            ReservedStep::Bind { pod, status, binding_spec } => {
                if !context.reservations.lock().begin_binding(sandbox, &self.name.sibling(&pod.name), now) {
                    return Ok(());
                }
                self.record_demand(sandbox);
                let sandbox = Sandbox { status: Some(*status), ..(**sandbox).clone() };
                self.bind(&sandbox, &pod, &digest.to_hex(), *binding_spec).await?;
                let elapsed = Timestamp::now().duration_since(now).as_secs_f64();
                context.metrics.time_to_ready.with_label_values(&["warm"]).observe(elapsed);
                true
            }
            ReservedStep::Ask(pod) => agent::is_bound(&pod, &root.ticket_secret(&self.uid, &digest)).await?,
            ReservedStep::Cancel => false,
            ReservedStep::Record(status) => {
                self.write_status(sandbox, &status).await?;
                transitions::announce_start(context, sandbox, &status, None);
                return Ok(());
            }
        };
        context.reservations.lock().record(sandbox, if is_bound { Bound::Yes } else { Bound::Never });
        Ok(())
    }
}
