//! `Template.build`: the steps run in a sandbox, and a snapshot of it is the result.
//!
//! The replica that is asked to start a build runs it, and keeps its `progress` in a ConfigMap. If that replica goes,
//! the next one that is asked for the status takes over. `steps` runs each step, `cache` skips the unchanged ones,
//! `start` tries the start command, and `uploads` holds the files for `COPY`.

mod cache;
mod progress;
mod start;
mod steps;
pub mod uploads;

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use k8s_openapi::jiff::Timestamp;
use sandyard_crds::{Lifetime, SandboxSnapshot, SandboxTemplate};
use serde::{Deserialize, Serialize};

use super::envd::Envd;
use super::error::{Error, Result};
use super::objects::Object;
use super::settings;
use super::templates::{self, Failure, Recipe, Status, Template};
use crate::fleet::session::Session;
use crate::fleet::team::{CreateRequest, ResourceRequest, SnapshotRequest, Team};
use crate::record::Record;
use cache::Cache;
use progress::Log;
pub use progress::{Entry, Progress};
use steps::{Builder, Step};

/// The SandboxTemplate that gives a build from an image all but the image.
pub const BASE_TEMPLATE: &str = "base";
/// The image from which the SDKs start by default. It stands for that template.
const BASE_IMAGES: [&str; 2] = ["e2bdev/base", "e2bdev/base:latest"];
const BUILD_TIMEOUT: Duration = Duration::from_secs(3600);
/// For pulling the image.
const START_TIMEOUT: Duration = Duration::from_secs(600);
const MAX_STEPS: usize = 256;
const MAX_PLAN_BYTES: usize = 256 << 10;
const MAX_ATTEMPTS: u32 = 3;
const BASE_STEP: &str = "base";
const FINAL_STEP: &str = "finalize";

/// The body of the call that starts a build.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Plan {
    from_image: Option<String>,
    from_template: Option<String>,
    #[serde(skip_serializing)]
    from_image_registry: Option<serde_json::Value>,
    force: bool,
    steps: Vec<Step>,
    start_cmd: Option<String>,
    ready_cmd: Option<String>,
}

/// One build of one template.
#[derive(Clone)]
pub struct Job {
    pub team: Team,
    pub template_id: String,
    pub build_id: String,
}

/// Where the steps start from.
struct Base {
    template: Arc<SandboxTemplate>,
    image: Option<String>,
    recipe: Recipe,
}

impl Plan {
    fn check(&self) -> Result<()> {
        let given = [&self.from_image, &self.from_template].into_iter().flatten().filter(|name| !name.is_empty());
        if given.count() != 1 {
            Err(Error::invalid("give exactly one of fromImage and fromTemplate"))
        } else if self.from_image_registry.is_some() {
            Err(Error::unsupported("fromImageRegistry", "put the credentials in one of the chart's image.pullSecrets"))
        } else if self.steps.len() > MAX_STEPS || serde_json::to_vec(self).map_or(0, |it| it.len()) > MAX_PLAN_BYTES {
            Err(Error::invalid(format!("a build has at most {MAX_STEPS} steps, and {MAX_PLAN_BYTES} bytes of them")))
        } else {
            self.steps.iter().try_for_each(Step::check)
        }
    }

    async fn base(&self, team: &Team) -> Result<Base> {
        let image = self.from_image.clone().filter(|image| !image.is_empty());
        let Some(image) = image else {
            let source = templates::resolve(team, self.from_template.as_deref().unwrap_or_default()).await?;
            return Ok(Base { template: source.template, image: None, recipe: source.recipe });
        };
        let template = templates::shared(team, BASE_TEMPLATE).await?;
        let image = Some(image).filter(|image| !BASE_IMAGES.contains(&image.as_str()));
        Ok(Base { template, image, recipe: Recipe { base: BASE_TEMPLATE.to_owned(), ..Recipe::default() } })
    }
}

impl Job {
    pub async fn start(self, plan: Plan) -> Result<()> {
        let mut template = templates::require(&self.team, &self.template_id).await?;
        let started = || Error::invalid(format!("build '{}' has been started already", self.build_id));
        if template.value.build(&self.build_id)?.status != Status::Waiting {
            return Err(started());
        } else if let Err(error) = plan.check() {
            self.finish(Err(Failure { message: error.message.clone(), step: BASE_STEP.to_owned() })).await?;
            return Err(error);
        }
        let progress = Object::create(&self.team, &self.build_id, Progress::new(plan), Some(template.as_owner()));
        let progress = progress.await?.ok_or_else(started)?;
        let begin = |template: &mut Template| template.build(&self.build_id).map(|it| it.status = Status::Building);
        templates::update(&self.team, &self.template_id, begin).await?;
        tokio::spawn(self.run(progress));
        Ok(())
    }

    /// Its log. If it `is_unfinished` and no replica is running it, this one does.
    pub async fn follow(self, is_unfinished: bool) -> Result<Vec<Entry>> {
        let Some(mut progress) = Object::<Progress>::get(&self.team, &self.build_id).await? else {
            return Ok(Vec::new());
        };
        let entries = progress.value.entries.clone();
        if is_unfinished && progress.value.is_abandoned(Timestamp::now()) {
            (progress.value.attempt, progress.value.written_at) = (progress.value.attempt + 1, Timestamp::now());
            if progress.save(&self.team).await? {
                tokio::spawn(self.run(progress));
            }
        }
        Ok(entries)
    }

    async fn run(self, mut progress: Object<Progress>) {
        let Progress { plan, attempt, .. } = progress.value.clone();
        let log = Log::resume(&progress.value, BASE_STEP);
        let building = async {
            let late = |_| Error::failed(format!("the build took over {} minutes", BUILD_TIMEOUT.as_secs() / 60));
            let outcome = tokio::time::timeout(BUILD_TIMEOUT, Box::pin(self.build(&plan, attempt, &log))).await;
            let outcome = outcome.map_err(late).flatten().map_err(|error| log.fail(&error.message));
            log.close();
            outcome
        };
        // The whole log is written before the status says that the build has ended.
        let outcome = tokio::try_join!(async { Ok(building.await) }, log.publish(&self.team, &mut progress));
        let removed = self.remove_builder(attempt).await;
        let finished = match outcome {
            Ok((outcome, ())) => self.finish(outcome).await,
            Err(error) => Err(error),
        };
        if let Err(error) = finished.and(removed) {
            tracing::warn!(%error, build = self.build_id, "a build was not wound up");
        }
    }

    async fn finish(&self, outcome: Result<Recipe, Failure>) -> Result<()> {
        let finish =
            |template: &mut Template| template.build(&self.build_id).map(|build| build.finish(outcome.clone()));
        templates::update(&self.team, &self.template_id, finish).await.map(drop)
    }

    fn session(&self, attempt: u32) -> String {
        format!("e2b-build-{}-{attempt}", self.build_id)
    }

    async fn remove_builder(&self, attempt: u32) -> Result<()> {
        if let Some(builder) = self.team.indexed(&self.session(attempt)) {
            self.team.delete(&builder).await?;
        }
        Ok(())
    }

    async fn build(&self, plan: &Plan, attempt: u32, log: &Log) -> Result<Recipe> {
        let team = &self.team;
        if attempt > 1 {
            self.remove_builder(attempt - 1).await?;
            if attempt > MAX_ATTEMPTS {
                return Err(Error::failed(format!("the build was interrupted {MAX_ATTEMPTS} times")));
            }
            log.warn("The ingress replica that ran this build has stopped. Another goes on from the last saved step.");
        }
        let mut template = templates::require(team, &self.template_id).await?;
        let (resources, owner) = (template.value.build(&self.build_id)?.resources(), template.as_owner());
        let base = plan.base(team).await?;
        let mut cache = Cache::look_up(team, &base, plan);
        let from = plan.from_image.as_ref().or(plan.from_template.as_ref()).map_or("", String::as_str);
        log.info(format!("[{BASE_STEP}] FROM {from}"));
        let sandbox = self.start_builder(&base, cache.snapshot(), resources, attempt).await?;

        let envd = Envd { gateway: team.gateway, sandbox: sandbox.clone() };
        let mut builder = Builder::prepare(team, envd, log, base.recipe.env.clone(), base.image.is_some()).await?;
        for (index, step) in plan.steps.iter().enumerate() {
            let is_cached = cache.covers(index);
            log.enter(&(index + 1).to_string());
            log.info(format!("{}[{}/{}] {step}", if is_cached { "CACHED " } else { "" }, index + 1, plan.steps.len()));
            builder.run(step, is_cached).await?;
            if !is_cached && let Err(error) = cache.keep(team, &sandbox, step).await {
                log.warn(format!("This step will not be cached: {error}"));
            }
        }
        log.enter(FINAL_STEP);
        let snapshot = self.save(&sandbox, owner, log).await?;
        let (start_command, ready_command) = match plan.start_cmd.as_ref().filter(|command| !command.is_empty()) {
            Some(command) => (Some(command.clone()), plan.ready_cmd.clone()),
            None => (base.recipe.start_command, plan.ready_cmd.clone().or(base.recipe.ready_command)),
        };
        // The snapshot is from before the start command, which each sandbox runs again.
        match start::test_start_command(&builder, start_command.as_deref(), ready_command.as_deref()).await {
            Ok(ready_command) => {
                let snapshot = snapshot.metadata.name.clone();
                Ok(Recipe { base: base.recipe.base, snapshot, env: builder.into_env(), start_command, ready_command })
            }
            Err(error) => team.delete_snapshot(&snapshot).await.map_err(Error::from).and(Err(error)),
        }
    }

    async fn save(&self, sandbox: &Record, owner: OwnerReference, log: &Log) -> Result<Arc<SandboxSnapshot>> {
        log.info(format!("[{FINAL_STEP}] Saving the files"));
        let wanted = SnapshotRequest { hidden: true, owners: vec![owner], ..SnapshotRequest::default() };
        Ok(self.team.snapshot(sandbox, wanted).await?)
    }

    async fn start_builder(
        &self,
        base: &Base,
        cached: Option<String>,
        resources: ResourceRequest,
        attempt: u32,
    ) -> Result<Arc<Record>> {
        if let Some(image) = &base.image {
            self.team.check_image(image, &base.template)?;
        }
        let snapshot = cached.or_else(|| base.recipe.snapshot.clone());
        let request = CreateRequest {
            template: Some(base.recipe.base.clone()),
            known_template: Some(base.template.clone()),
            image: base.image.clone().filter(|_| snapshot.is_none()),
            snapshot,
            resources,
            keep_files: Some(true),
            // It goes by itself if no replica is left to remove it.
            lifetime: Lifetime {
                idle_timeout: Some(settings::never()),
                delete_after_idle: Some(settings::never()),
                ttl: Some((BUILD_TIMEOUT + START_TIMEOUT).into()),
            },
            ..CreateRequest::default()
        };
        let session = Session::new(self.session(attempt).as_bytes()).map_err(Error::invalid)?;
        let (sandbox, _) = self.team.ensure(&session, &request).await?;
        Ok(self.team.until_ready(&sandbox, START_TIMEOUT).await?)
    }
}
