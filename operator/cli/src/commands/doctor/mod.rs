//! `doctor`: checks the installation from the outside in, and says how to fix what it finds.

mod network;
mod nodes;
mod store;

use anyhow::{Context, Result, bail};
use clap::Args;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::authorization::v1::SelfSubjectAccessReview;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use k8s_openapi::api::storage::v1::StorageClass;
use k8s_openapi::jiff::Timestamp;
use kube::api::{DynamicObject, ListParams, PostParams};
use kube::{Api, ResourceExt};
use sandyard_crds::READY;
use serde::Serialize;
use serde_json::{Value, json};

use super::show;
use crate::cluster::Cluster;
use crate::install::{CONTROLLER, INGRESS, Install};
use crate::{ingress, output};

const EGRESS: &str = "sandyard-egress";
const INSTALL: &str = "install the Helm chart, or name its namespace with --system-namespace";
const DEFAULT_CLASS: &str = "storageclass.kubernetes.io/is-default-class";
/// A lease that has not been renewed for this long has no live holder, whatever the clocks' skew.
const STALE_LEASE_SECONDS: i64 = 120;
const MAX_NAMED: usize = 3;

#[derive(Args)]
pub struct Options {
    /// How to print the findings
    #[arg(short, long, value_name = "FORMAT", value_parser = ["json"])]
    output: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Verdict {
    Ok,
    Warning,
    Failed,
    /// The user may not look.
    Unknown,
}

#[derive(Serialize)]
struct Finding {
    check: &'static str,
    result: Verdict,
    detail: String,
    remedy: Option<String>,
}

fn ok(detail: impl ToString) -> Finding {
    Finding { check: "", result: Verdict::Ok, detail: detail.to_string(), remedy: None }
}

fn warning(detail: impl ToString, remedy: impl ToString) -> Finding {
    Finding { result: Verdict::Warning, remedy: Some(remedy.to_string()), ..ok(detail) }
}

fn failed(detail: impl ToString, remedy: impl ToString) -> Finding {
    Finding { result: Verdict::Failed, ..warning(detail, remedy) }
}

struct Report {
    findings: Vec<Finding>,
    is_json: bool,
}

impl Report {
    /// Returns whether checks that depend on this one can go on.
    fn add(&mut self, check: &'static str, finding: Result<Finding>) -> Result<bool> {
        let unknown = |error| Finding { result: Verdict::Unknown, ..ok(output::explain(&error)) };
        let finding = Finding { check, ..finding.unwrap_or_else(unknown) };
        if !self.is_json {
            let word = match finding.result {
                Verdict::Ok => "ok",
                Verdict::Warning => "warning",
                Verdict::Failed => "FAILED",
                Verdict::Unknown => "unknown",
            };
            output::print(format_args!("{word:9}{check:13}{}", finding.detail))?;
            finding.remedy.iter().try_for_each(|remedy| output::print(format_args!("{:22}→ {remedy}", "")))?;
        }
        Ok(self.findings.push_mut(finding).result != Verdict::Failed)
    }
}

pub async fn run(cluster: Result<Cluster>, options: Options) -> Result<()> {
    let mut report = Report { findings: Vec::new(), is_json: options.output.is_some() };
    match cluster {
        Ok(cluster) => examine(&cluster, &mut report).await?,
        Err(error) => {
            report.add(
                "cluster",
                Ok(failed(output::explain(&error), "set KUBECONFIG, or pass --kubeconfig or --context")),
            )?;
        }
    }
    if report.is_json {
        output::print_json(&report.findings)?;
    }
    let failures: Vec<_> =
        report.findings.iter().filter(|it| it.result == Verdict::Failed).map(|it| it.check).collect();
    if !failures.is_empty() {
        bail!("these checks failed: {}", failures.join(", "));
    }
    Ok(())
}

async fn examine(cluster: &Cluster, report: &mut Report) -> Result<()> {
    if !report.add("cluster", Ok(api_server(cluster).await))? || !report.add("resources", resources(cluster).await)? {
        return Ok(());
    }
    report.add("permissions", permissions(cluster).await)?;
    if report.add("controller", deployment(cluster, CONTROLLER).await)? {
        report.add("leader", leader(cluster).await)?;
    }
    if report.add("ingress", deployment(cluster, INGRESS).await)?
        && let Ok(install) = Install::read(cluster).await
    {
        report.add("secrets", secrets(cluster, &install).await)?;
        report.add("address", address(cluster, &install).await)?;
    }
    if let Ok(settings) = settings(cluster).await {
        report.add("isolation", network::isolation(cluster, &settings).await)?;
        report.add("ranges", network::private_ranges(cluster, &settings).await)?;
        report.add("runtime", nodes::runtime(cluster, &settings).await)?;
        report.add("spread", nodes::spread(cluster).await)?;
        report.add("store", store::check(cluster).await)?;
        if cluster.system::<Deployment>().get_metadata_opt(EGRESS).await.is_ok_and(|found| found.is_some()) {
            report.add("egress", deployment(cluster, EGRESS).await)?;
        }
    }
    if let Some(finding) = network::cilium(cluster).await.transpose() {
        report.add("cilium", finding)?;
    }
    if let Some(finding) = network::traefik(cluster).await.transpose() {
        report.add("proxy", finding)?;
    }
    if let Some(finding) = network::route(cluster).await {
        report.add("route", Ok(finding))?;
    }
    report.add("nodes", nodes::health(cluster).await)?;
    report.add("processes", nodes::process_limit(cluster).await)?;
    report.add("storage", storage(cluster).await)?;
    report.add("sandboxes", sandboxes(cluster).await).map(drop)
}

/// The controller's configuration, which the chart renders from its values.
async fn settings(cluster: &Cluster) -> Result<Value> {
    let data = cluster.system::<ConfigMap>().get(CONTROLLER).await?.data.unwrap_or_default();
    Ok(serde_json::from_str(data.get("config.json").context("the controller has no configuration")?)?)
}

/// The first few names, and how many more there are.
fn summarize_names(names: &[String]) -> String {
    match names.split_at_checked(MAX_NAMED) {
        Some((first, rest)) if !rest.is_empty() => format!("{} and {} more", first.join(", "), rest.len()),
        _ => names.join(", "),
    }
}

async fn api_server(cluster: &Cluster) -> Finding {
    match cluster.client.apiserver_version().await {
        Ok(version) => ok(format_args!("Kubernetes {} at {}", version.git_version, cluster.server)),
        Err(error) => failed(output::explain(&cluster.failure(error)), "see whether `kubectl version` works"),
    }
}

async fn resources(cluster: &Cluster) -> Result<Finding> {
    let served = match cluster.client.list_api_group_resources("sandyard.dev/v1alpha1").await {
        Err(kube::Error::Api(status)) if status.code == 404 => Vec::new(),
        listed => listed?.resources,
    };
    let kinds = ["sandboxes", "sandboxtemplates", "sandboxsnapshots"];
    let missing = kinds.into_iter().find(|kind| served.iter().all(|it| it.name != *kind));
    Ok(match missing {
        Some(kind) => failed(format_args!("{kind}.sandyard.dev is not served"), "install the Helm chart with its CRDs"),
        None => ok("Sandbox, SandboxTemplate and SandboxSnapshot are served"),
    })
}

async fn permissions(cluster: &Cluster) -> Result<Finding> {
    let needs =
        [("create", "sandyard.dev", "sandboxes"), ("watch", "sandyard.dev", "sandboxes"), ("get", "", "secrets")];
    let (namespace, mut lacking) = (&cluster.namespace, Vec::new());
    for (verb, group, resource) in needs {
        let attributes = json!({"namespace": namespace, "verb": verb, "group": group, "resource": resource});
        let review: SelfSubjectAccessReview =
            serde_json::from_value(json!({"spec": {"resourceAttributes": attributes}}))?;
        let review = Api::all(cluster.client.clone()).create(&PostParams::default(), &review).await?;
        if !review.status.is_some_and(|status| status.allowed) {
            lacking.push(format!("{verb} {resource}"));
        }
    }
    Ok(match lacking.is_empty() {
        true => ok(format_args!("you can create and use sandboxes in {namespace}")),
        false => warning(
            format_args!("in {namespace} you cannot {}", lacking.join(" or ")),
            format_args!("ask for the role `edit` in {namespace}, or pick another namespace with -n"),
        ),
    })
}

async fn deployment(cluster: &Cluster, name: &str) -> Result<Finding> {
    let namespace = &cluster.access.system_namespace;
    let Some(found) = cluster.system::<Deployment>().get_opt(name).await? else {
        return Ok(failed(format_args!("namespace {namespace} has no Deployment {name}"), INSTALL));
    };
    let wanted = found.spec.as_ref().and_then(|spec| spec.replicas).unwrap_or(1);
    let ready = found.status.as_ref().and_then(|status| status.ready_replicas).unwrap_or(0);
    let version = found.labels().get("app.kubernetes.io/version").map_or("unknown", String::as_str);
    let detail = format!("{ready} of {wanted} ready, version {version}");
    let look = format!("see `kubectl -n {namespace} events` and `kubectl -n {namespace} logs deployment/{name}`");
    Ok(match ready {
        0 if wanted == 0 => {
            failed(detail, format_args!("run `kubectl -n {namespace} scale deployment/{name} --replicas=2`"))
        }
        0 => failed(detail, look),
        _ if ready < wanted => warning(detail, look),
        _ => ok(detail),
    })
}

async fn leader(cluster: &Cluster) -> Result<Finding> {
    let lease = cluster.system::<Lease>().get_opt(CONTROLLER).await?.and_then(|lease| lease.spec).unwrap_or_default();
    let is_fresh =
        lease.renew_time.is_some_and(|it| Timestamp::now().as_second() - it.0.as_second() < STALE_LEASE_SECONDS);
    let namespace = &cluster.access.system_namespace;
    Ok(match lease.holder_identity.filter(|holder| is_fresh && !holder.is_empty()) {
        Some(holder) => ok(holder),
        None => failed(
            "no controller holds the lease",
            format_args!("see `kubectl -n {namespace} logs deployment/{CONTROLLER}`"),
        ),
    })
}

async fn secrets(cluster: &Cluster, install: &Install) -> Result<Finding> {
    let names: Vec<&str> =
        ["--root-secret=", "--fleet-key-secret="].iter().filter_map(|it| install.setting(it)).collect();
    for name in &names {
        if cluster.system::<Secret>().get_metadata_opt(name).await?.is_none() {
            let remedy = "restore it from a backup; the controller makes a new one unless the chart names your own";
            return Ok(failed(format_args!("the Secret {name} is missing"), remedy));
        }
    }
    Ok(ok(names.join(", ")))
}

async fn address(cluster: &Cluster, install: &Install) -> Result<Finding> {
    let url = install.public_url()?;
    let Err(error) = ingress::check_ingress(&ingress::client(true)?, url).await else {
        return Ok(ok(format_args!("{url} answers")));
    };
    let detail = format!("{url} does not answer from here: {}", error.root_cause());
    let namespace = &cluster.access.system_namespace;
    let remedy = format!(
        "expose the Service {INGRESS} at the chart's publicUrl, or run \
         `kubectl -n {namespace} port-forward service/{INGRESS} 8080:http`"
    );
    let forwarded = async {
        let port = ingress::forward::start(cluster).await?;
        ingress::check_ingress(&ingress::client(false)?, &format!("http://127.0.0.1:{port}")).await
    };
    Ok(match forwarded.await {
        Ok(()) => warning(format_args!("{detail}; this command forwards a port instead"), remedy),
        Err(error) => {
            failed(format_args!("{detail}; nor can a port be forwarded: {}", output::explain(&error)), remedy)
        }
    })
}

async fn storage(cluster: &Cluster) -> Result<Finding> {
    let classes = Api::<StorageClass>::all(cluster.client.clone()).list(&ListParams::default()).await?;
    Ok(match classes.iter().find(|class| class.annotations().get(DEFAULT_CLASS).is_some_and(|it| it == "true")) {
        Some(class) => ok(format_args!("workspaces use the StorageClass {}", class.name_any())),
        None => warning(
            "there is no default StorageClass, so a workspace must name one",
            format_args!("run `kubectl annotate storageclass NAME {DEFAULT_CLASS}=true`"),
        ),
    })
}

async fn sandboxes(cluster: &Cluster) -> Result<Finding> {
    let all = show::fetch_all(cluster, false, None).await?;
    let is_down = |it: &DynamicObject| it.data["status"].is_null() || show::condition_problem(it, READY).is_some();
    let unwell = all.iter().filter(|it| is_down(it) && it.data["status"]["phase"] != "Suspended");
    let named = unwell.take(MAX_NAMED).map(|sandbox| {
        format!(
            "{} ({})",
            sandbox.name_any(),
            show::condition_problem(sandbox, READY).as_deref().unwrap_or("no status yet")
        )
    });
    Ok(match named.collect::<Vec<_>>().join(", ") {
        none if none.is_empty() => ok(format_args!("{} in {}, none stuck", all.len(), cluster.namespace)),
        named => warning(format_args!("not ready: {named}"), "see `kubectl describe sandbox NAME`"),
    })
}
