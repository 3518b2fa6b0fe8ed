//! `/v1/skills` and `sandbox_load_skill`.

use std::io::ErrorKind;

use axum::extract::multipart::Field;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use sandyard_core::{
    ApiError, ApiResult, ErrorCode, Group, Path, Query, Registry, Reply, ToolOutput, ToolResult, extract,
};
use sandyard_files::{read_form, read_text_field, upload_error};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::io::AsyncWriteExt;

use super::archive::{self, Upload};
use super::{Skill, SkillError, Skills};

const MAX_PLAIN_FORM_BYTES: usize = 64 << 10;
const DESCRIPTION: &str = "Skills are instructions, often with scripts, for particular tasks. Without `name`, list \
the skills with their descriptions. With it, get that skill's instructions and the directory of its files.";

pub fn register(registry: &mut Registry) {
    let skills = Skills { context: registry.context().clone(), catalog: Default::default() };
    let mut api = registry.api(skills);
    api.post("/v1/skills/register", add).form::<SkillForm>().summary("Register skills from a directory or a zip");
    api.get("/v1/skills/metadatas", list).summary("List the skills");
    api.get("/v1/skills/{name}/content", content).summary("Get a skill's instructions");
    api.delete("/v1/skills/{name}", remove).summary("Forget a skill, leaving its files");
    api.delete("/v1/skills", clear).summary("Forget every skill, leaving their files");
    api.tool("sandbox_load_skill", Group::Files, DESCRIPTION, load).read_only();
}

impl From<SkillError> for ApiError {
    fn from(error: SkillError) -> Self {
        match &error {
            SkillError::Unknown(_) => Self::not_found(error),
            SkillError::File(_, cause) if cause.kind() == ErrorKind::NotFound => {
                Self::not_found(error).code(ErrorCode::FileNotFound)
            }
            SkillError::File(_, cause) => Self::bad_request(&error).code(ErrorCode::of_io(cause)),
            SkillError::Invalid(_) => Self::bad_request(error),
            SkillError::TooMany => Self::too_many(error),
        }
    }
}

#[derive(Default, JsonSchema)]
struct SkillForm {
    /// A zip archive of one skill or several.
    #[schemars(with = "Option<String>", extend("format" = "binary"))]
    file: Option<Upload>,
    /// A skill's directory, or one that holds several. With `file`, where to unpack it; `~/.skills` by default.
    path: Option<String>,
    /// In place of the skill's own name.
    name: Option<String>,
}

/// With no file to send, clients fall back to a plain form or to JSON.
async fn read_skill_form(request: Request) -> Result<SkillForm, ApiError> {
    let media_type = request.headers().get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
    if !media_type.is_some_and(|media_type| media_type.starts_with("multipart/")) {
        let body = extract::read_body(request.into_body(), MAX_PLAIN_FORM_BYTES).await?;
        let plain = || Value::from_iter(url::form_urlencoded::parse(&body));
        let fields = serde_json::from_slice(&body).unwrap_or_else(|_| plain());
        let field = |name| fields[name].as_str().map(String::from);
        return Ok(SkillForm { file: None, path: field("path"), name: field("name") });
    }
    let (mut multipart, mut form) = (read_form(request).await?, SkillForm::default());
    while let Some(field) = multipart.next_field().await.map_err(upload_error)? {
        match field.name() {
            Some("path") => form.path = Some(read_text_field(field).await?),
            Some("name") => form.name = Some(read_text_field(field).await?),
            Some("file") => form.file = spool(field).await?,
            _ => {}
        }
    }
    Ok(form)
}

/// A form that has no file can still have an empty field for it.
async fn spool(mut field: Field<'_>) -> Result<Option<Upload>, ApiError> {
    let mut file = tokio::fs::File::from_std(tempfile::tempfile().map_err(ApiError::internal)?);
    let mut size = 0;
    while let Some(chunk) = field.chunk().await.map_err(upload_error)? {
        size += chunk.len() as u64;
        if size > archive::MAX_BYTES {
            let message = format!("the archive is over the limit of {} bytes", archive::MAX_BYTES);
            return Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, message));
        }
        file.write_all(&chunk).await.map_err(ApiError::internal)?;
    }
    file.flush().await.map_err(ApiError::internal)?;
    let file_name = field.file_name().unwrap_or_default().to_owned();
    Ok(Some(Upload { file: file.into_std().await, file_name })
        .filter(|upload| size > 0 || !upload.file_name.is_empty()))
}

#[derive(Serialize, JsonSchema)]
struct SkillsRegistered {
    count: usize,
    registered: Vec<Skill>,
}

async fn add(State(skills): State<Skills>, request: Request) -> ApiResult<SkillsRegistered> {
    let SkillForm { file, path, name } = read_skill_form(request).await?;
    let [path, name] = [path, name].map(|field| field.filter(|text| !text.is_empty()));
    if file.is_none() && path.is_none() {
        return Err(ApiError::bad_request("give a path, or a zip archive as file"));
    }
    let registered = skills.add(path.as_deref(), file, name).await?;
    let is_installed = registered.iter().flat_map(|skill| &skill.dependency_commands).all(|run| run.success);
    let reply = Reply::ok(SkillsRegistered { count: registered.len(), registered });
    Ok(if is_installed { reply } else { reply.hint("Some dependencies were not installed: see dependency_commands.") })
}

#[derive(Deserialize, JsonSchema)]
struct SkillFilter {
    /// Separated by commas.
    names: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct SkillList {
    skills: Vec<Skill>,
}

async fn list(State(skills): State<Skills>, Query(filter): Query<SkillFilter>) -> Reply<SkillList> {
    let names = filter.names.unwrap_or_default();
    let is_wanted = |skill: &&Skill| names.is_empty() || names.split(',').any(|name| name.trim() == skill.name);
    Reply::ok(SkillList { skills: skills.catalog().await.values().filter(is_wanted).cloned().collect() })
}

#[derive(Serialize, JsonSchema)]
struct SkillContent {
    name: String,
    path: String,
    /// `SKILL.md` without its front matter.
    content: String,
}

async fn content(State(skills): State<Skills>, Path(name): Path<String>) -> ApiResult<SkillContent> {
    let (skill, content) = skills.instructions(&name).await?;
    Ok(Reply::ok(SkillContent { name, path: skill.path, content }))
}

async fn remove(State(skills): State<Skills>, Path(name): Path<String>) -> ApiResult<Skill> {
    let removed = skills.catalog().await.remove(&name);
    Ok(Reply::ok(removed.ok_or(SkillError::Unknown(name))?))
}

#[derive(Serialize, JsonSchema)]
struct SkillsCleared {
    count: usize,
}

async fn clear(State(skills): State<Skills>) -> Reply<SkillsCleared> {
    Reply::ok(SkillsCleared { count: std::mem::take(&mut *skills.catalog().await).len() })
}

#[derive(Deserialize, JsonSchema)]
struct LoadArguments {
    /// The skill to load. Leave it out to list them all.
    name: Option<String>,
}

async fn load(skills: Skills, arguments: LoadArguments) -> ToolResult {
    if let Some(name) = arguments.name.filter(|name| !name.is_empty()) {
        let (skill, instructions) = skills.instructions(&name).await?;
        return Ok(ToolOutput::text(format!("Base Path: {}\n\n{instructions}", skill.path)));
    }
    let catalog = skills.catalog().await;
    let lines = catalog.values().map(|skill| {
        let description = skill.metadata.get("description").and_then(|text| text.as_str()).unwrap_or_default();
        format!("\n- {}: {}", skill.name, description.trim().replace('\n', " "))
    });
    Ok(ToolOutput::text(format!("Skills Count: {}{}", catalog.len(), lines.collect::<String>())))
}
