//! Checks what a caller chooses. It may have what its template gives, less than that, or what `fleet.allow` grants.
//!
//! The chart's `fleet-admission.yaml` holds the ingress itself to the same rules, so change the two together.

mod network;

use sandyard_crds::{Blueprint, Quantity, Resources};
use schemars::JsonSchema;
use serde::Deserialize;

use super::settings::Settings;
use crate::refusal::{Cause, Refusal};
pub use network::{HeaderRequest, NetworkRequest, Rule};

const MAX_IMAGE_BYTES: usize = 512;
const MAX_QUANTITY_BYTES: usize = 24;
/// With less, the agent cannot start. To Kubernetes, a limit of 0 is no limit at all.
const MIN_CPU: &str = "10m";
const MIN_MEMORY: &str = "32Mi";

/// The most that the sandbox may use.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Resources")]
pub struct ResourceRequest {
    /// Such as `2`, `0.5` or `500m`.
    #[schemars(with = "Option<String>")]
    pub cpu: Option<Quantity>,
    /// Such as `512Mi` or `4Gi`.
    #[schemars(with = "Option<String>")]
    pub memory: Option<Quantity>,
}

impl ResourceRequest {
    pub fn is_empty(&self) -> bool {
        self.cpu.is_none() && self.memory.is_none()
    }
}

impl Settings {
    /// The image for the Sandbox's spec, which is none if the template has the same.
    pub fn image(&self, image: &str, template: &Blueprint) -> Result<Option<String>, Refusal> {
        let is_plain = image.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._:/@".contains(&byte));
        if !is_plain || !(1..=MAX_IMAGE_BYTES).contains(&image.len()) || image.contains("..") {
            let message = format!("image {:?} is not a name such as registry.example.com/task:1", shortened(image));
            return Err(Refusal::bad_request(message));
        }
        if template.image.as_deref() == Some(image) {
            return Ok(None);
        }
        if self.allows_image(image) {
            return Ok(Some(image.to_owned()));
        }
        let allowed = match self.allow.images.as_slice() {
            [] => "only the template's own image is allowed".to_owned(),
            patterns => format!("the allowed images are {}", patterns.join(", ")),
        };
        Err(Refusal::new(Cause::Forbidden, format!("image {image:?} is not allowed"))
            .hint(format!("{allowed}; an administrator can add it to the chart value fleet.allow.images")))
    }

    pub fn allows_image(&self, image: &str) -> bool {
        self.allow.images.iter().any(|pattern| matches_image(pattern, image))
    }

    /// The template's resources with these limits. A Sandbox's replace its template's whole, so the rest is copied.
    pub fn resources(&self, wanted: &ResourceRequest, template: &Blueprint) -> Result<Resources, Refusal> {
        let mut resources = template.resources.clone().unwrap_or_default();
        for (name, amount, allowed, least, example) in [
            ("cpu", &wanted.cpu, &self.allow.cpu, MIN_CPU, "2 or 500m"),
            ("memory", &wanted.memory, &self.allow.memory, MIN_MEMORY, "512Mi or 4Gi"),
        ] {
            let Some(amount) = amount else { continue };
            let millis = Some(amount).filter(|amount| amount.0.len() <= MAX_QUANTITY_BYTES).and_then(Quantity::millis);
            if millis < Quantity(least.to_owned()).millis() {
                let amount = shortened(&amount.0);
                let message =
                    format!("resources.{name} {amount:?} is not an amount of at least {least}, such as {example}");
                return Err(Refusal::bad_request(message));
            }
            let given = resources.limits.get(name).or_else(|| self.default_resources.limits.get(name));
            let most = given.and_then(|given| allowed.iter().chain([given]).max_by_key(|most| most.millis()));
            if let Some(most) = most.filter(|most| millis > most.millis()) {
                let message = format!("resources.{name} {amount} is over the limit of {most} for one sandbox");
                return Err(Refusal::new(Cause::Forbidden, message)
                    .hint(format!("an administrator can raise the chart value fleet.allow.{name}")));
            }
            resources.limits.insert(name.to_owned(), amount.clone());
            if let Some(request) = resources.requests.get_mut(name).filter(|request| request.millis() > millis) {
                request.clone_from(amount);
            }
        }
        Ok(resources)
    }
}

/// Enough of a caller's text to know it by.
fn shortened(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_IMAGE_BYTES)]
}

/// The part before the first slash is matched by itself, so that a `*` there cannot let another registry in.
fn matches_image(pattern: &str, image: &str) -> bool {
    match (pattern.split_once('/'), image.split_once('/')) {
        (Some(pattern), Some(image)) => matches_pattern(pattern.0, image.0) && matches_pattern(pattern.1, image.1),
        (None, None) => matches_pattern(pattern, image),
        _ => pattern == "*",
    }
}

fn matches_pattern(pattern: &str, text: &str) -> bool {
    let mut parts = pattern.split('*');
    let Some(rest) = text.strip_prefix(parts.next().unwrap_or_default()) else { return false };
    let Some(end) = parts.next_back() else { return rest.is_empty() };
    parts.try_fold(rest, |rest, part| Some(rest.split_once(part)?.1)).is_some_and(|rest| rest.ends_with(end))
}
