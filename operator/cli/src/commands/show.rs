//! `list` and `get`.

use anyhow::Result;
use clap::Args;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::api::{DynamicObject, ListParams};
use sandyard_crds::{FILES_KEPT, ISOLATED, READY, STARTED, UP_TO_DATE};
use serde::Serialize;
use serde_json::{Value, json};

use super::settings::{metadata_of, metadata_text};
use crate::arguments::{entry, sandbox_name};
use crate::cluster::Cluster;
use crate::output::{self, Format};

const PAGE_SIZE: u32 = 500;
pub const NONE: &str = "<none>";

#[derive(Args)]
pub struct ListOptions {
    /// In every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// Only those with these labels, such as team=a
    #[arg(short = 'l', long)]
    selector: Option<String>,
    /// Only those with this entry in their metadata; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = entry)]
    metadata: Vec<(String, String)>,
    /// How to print them
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

#[derive(Args)]
pub struct GetOptions {
    /// The sandbox
    #[arg(value_parser = sandbox_name, conflicts_with_all = ["all_namespaces", "selector", "metadata"])]
    name: Option<String>,
    #[command(flatten)]
    list: ListOptions,
}

pub fn qualified(name: &str) -> String {
    format!("sandbox.sandyard.dev/{name}")
}

pub async fn fetch_all(cluster: &Cluster, all_namespaces: bool, labels: Option<String>) -> Result<Vec<DynamicObject>> {
    let mut request = ListParams { label_selector: labels, limit: Some(PAGE_SIZE), ..Default::default() };
    let mut sandboxes = Vec::new();
    loop {
        let page = cluster.untyped(all_namespaces).list(&request).await.map_err(|error| cluster.failure(error))?;
        sandboxes.extend(page.items);
        request.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if request.continue_token.is_none() {
            return Ok(sandboxes);
        }
    }
}

pub async fn list(cluster: &Cluster, options: ListOptions) -> Result<()> {
    let mut sandboxes = fetch_all(cluster, options.all_namespaces, options.selector).await?;
    sandboxes
        .retain(|sandbox| options.metadata.iter().all(|(name, value)| metadata_of(sandbox).get(name) == Some(value)));
    if sandboxes.is_empty() && matches!(options.output, None | Some(Format::Wide)) {
        let place = if options.all_namespaces { "any namespace" } else { &format!("namespace {}", cluster.namespace) };
        output::note(format_args!("No sandboxes in {place}."));
        return Ok(());
    }
    print_all(sandboxes, options.output, options.all_namespaces)
}

pub fn print_all(mut sandboxes: Vec<DynamicObject>, format: Option<Format>, has_namespace: bool) -> Result<()> {
    sandboxes.iter_mut().for_each(|sandbox| sandbox.metadata.managed_fields = None);
    match format {
        Some(format @ (Format::Json | Format::Yaml)) => {
            print_document(&json!({"apiVersion": "v1", "kind": "List", "items": sandboxes}), format)
        }
        Some(Format::Name) => sandboxes.iter().try_for_each(|sandbox| print_one(sandbox, Format::Name)),
        format => print_table(&sandboxes, has_namespace, format.is_some()),
    }
}

pub async fn get(cluster: &Cluster, options: GetOptions) -> Result<()> {
    let Some(name) = options.name else { return list(cluster, options.list).await };
    let sandbox = cluster.untyped(false).get(&name).await.map_err(|error| cluster.about(&name, error))?;
    options.list.output.map_or_else(|| describe(&sandbox), |format| print_one(&sandbox, format))
}

pub fn print_one(sandbox: &DynamicObject, format: Format) -> Result<()> {
    let mut sandbox = sandbox.clone();
    sandbox.metadata.managed_fields = None;
    match format {
        Format::Json | Format::Yaml => print_document(&sandbox, format),
        Format::Name => output::print(qualified(&sandbox.name_any())),
        Format::Wide => print_table(&[sandbox], false, true),
    }
}

pub fn print_document(document: &impl Serialize, format: Format) -> Result<()> {
    match format {
        Format::Yaml => output::print(serde_saphyr::to_string(document)?.trim_end()),
        _ => output::print_json(document),
    }
}

type Field = (&'static str, fn(&DynamicObject) -> Option<String>);

fn print_table(sandboxes: &[DynamicObject], has_namespace: bool, is_wide: bool) -> Result<()> {
    let mut columns: Vec<Field> = vec![
        ("NAME", |it| Some(it.name_any())),
        ("PHASE", |it| text(it, "/status/phase")),
        ("REASON", |it| plain(&condition(it, READY)["reason"])),
        ("URL", |it| text(it, "/status/url")),
        ("EXPIRES", expiry),
        ("AGE", age),
    ];
    if has_namespace {
        columns.insert(0, ("NAMESPACE", DynamicObject::namespace));
    }
    if is_wide {
        columns.push(("TEMPLATE", |it| text(it, "/spec/template")));
        columns.push(("POD", |it| text(it, "/status/podName")));
        columns.push(("START", |it| text(it, "/status/start")));
    }
    let row = |sandbox| columns.iter().map(|(_, cell)| cell(sandbox).unwrap_or_else(|| NONE.to_owned())).collect();
    let heading = columns.iter().map(|(name, _)| (*name).to_owned()).collect();
    output::print_table(&std::iter::once(heading).chain(sandboxes.iter().map(row)).collect::<Vec<_>>())
}

fn describe(sandbox: &DynamicObject) -> Result<()> {
    let fields: [Field; 20] = [
        ("Name:", |it| Some(it.name_any())),
        ("Namespace:", DynamicObject::namespace),
        ("Phase:", |it| text(it, "/status/phase")),
        ("Not ready:", |it| condition_problem(it, READY)),
        ("Out of date:", |it| condition_problem(it, UP_TO_DATE)),
        ("Not isolated:", |it| condition_problem(it, ISOLATED)),
        ("Files not kept:", |it| condition_problem(it, FILES_KEPT)),
        ("Start command:", |it| condition_problem(it, STARTED)),
        ("URL:", |it| text(it, "/status/url")),
        ("Host URL:", |it| text(it, "/status/hostUrl")),
        ("Key in Secret:", |it| text(it, "/status/apiKeySecretRef/name")),
        ("Template:", |it| text(it, "/spec/template")),
        ("Image:", |it| text(it, "/spec/image").or_else(|| text(it, "/status/template/image"))),
        ("Snapshot:", |it| text(it, "/status/files/snapshot")),
        ("Metadata:", |it| metadata_text(&metadata_of(it)).map(|text| output::one_line(&text))),
        ("Workspace:", workspace),
        ("Pod:", |it| text(it, "/status/podName")),
        ("Last used:", |it| Some(format!("{} ago", short_duration(-seconds_until(it, "/status/lastActivity")?)))),
        ("Expires:", expiry),
        ("Age:", age),
    ];
    let rows = fields.iter().filter_map(|(name, value)| Some(vec![(*name).to_owned(), value(sandbox)?]));
    output::print_table(&rows.collect::<Vec<_>>())
}

/// The claim that holds its home directory.
pub fn workspace(sandbox: &DynamicObject) -> Option<String> {
    text(sandbox, "/status/workspaceClaim").or_else(|| text(sandbox, "/spec/workspace/existingClaim"))
}

/// The reason and message of a condition that is false.
pub fn condition_problem(sandbox: &DynamicObject, kind: &str) -> Option<String> {
    let found = Some(condition(sandbox, kind)).filter(|found| found["status"] == "False")?;
    Some([&found["reason"], &found["message"]].into_iter().filter_map(plain).collect::<Vec<_>>().join(": "))
}

pub fn condition<'a>(sandbox: &'a DynamicObject, kind: &str) -> &'a Value {
    let mut conditions = sandbox.data["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|condition| condition["type"] == kind).unwrap_or(&Value::Null)
}

fn text(sandbox: &DynamicObject, pointer: &str) -> Option<String> {
    plain(sandbox.data.pointer(pointer)?)
}

fn plain(value: &Value) -> Option<String> {
    value.as_str().filter(|text| !text.is_empty()).map(output::one_line)
}

fn seconds_until(sandbox: &DynamicObject, pointer: &str) -> Option<i64> {
    Some(text(sandbox, pointer)?.parse::<Timestamp>().ok()?.as_second() - Timestamp::now().as_second())
}

fn expiry(sandbox: &DynamicObject) -> Option<String> {
    Some(format!("in {}", short_duration(seconds_until(sandbox, "/status/expiresAt")?)))
}

fn age(sandbox: &DynamicObject) -> Option<String> {
    Some(short_duration(Timestamp::now().as_second() - sandbox.metadata.creation_timestamp.as_ref()?.0.as_second()))
}

/// In the largest unit of which there are at least two.
pub fn short_duration(seconds: i64) -> String {
    let units = [(86_400, 'd'), (3600, 'h'), (60, 'm')];
    let (size, unit) = units.into_iter().find(|(size, _)| seconds >= 2 * size).unwrap_or((1, 's'));
    format!("{}{unit}", seconds.max(0) / size)
}
