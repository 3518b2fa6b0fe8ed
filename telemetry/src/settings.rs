//! Checks the `OTEL_*` variables. The SDK reads most of them again, but silently ignores a value that it cannot use.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use http::{HeaderName, HeaderValue, Uri};

/// The variables that hold the collector's credentials.
pub const HEADER_VARIABLES: [&str; 2] = ["OTEL_EXPORTER_OTLP_HEADERS", "OTEL_EXPORTER_OTLP_TRACES_HEADERS"];
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
const SAMPLERS: [&str; 6] = [
    "always_on",
    "always_off",
    "traceidratio",
    "parentbased_always_on",
    "parentbased_always_off",
    "parentbased_traceidratio",
];

/// What the exporter's HTTP client needs.
pub struct Settings {
    /// The values are percent-encoded.
    pub headers: HashMap<String, String>,
    pub timeout: Duration,
    pub certificate: Option<PathBuf>,
    /// The certificate and the key.
    pub client_identity: Option<[PathBuf; 2]>,
}

struct Variable {
    name: String,
    value: String,
}

impl Settings {
    pub fn from_env() -> Result<Option<Self>> {
        Self::read(|name| std::env::var(name).ok())
    }

    /// `None` when traces are off. An error never repeats an endpoint or a header, which may hold a password.
    pub fn read(lookup: impl Fn(&str) -> Option<String>) -> Result<Option<Self>> {
        let get = |name: &str| {
            lookup(name).filter(|value| !value.is_empty()).map(|value| Variable { name: name.to_owned(), value })
        };
        let otlp = |suffix: &str| {
            get(&format!("OTEL_EXPORTER_OTLP_TRACES_{suffix}")).or_else(|| get(&format!("OTEL_EXPORTER_OTLP_{suffix}")))
        };
        let (exporter, endpoint) = (get("OTEL_TRACES_EXPORTER"), otlp("ENDPOINT"));
        if get("OTEL_SDK_DISABLED").is_some_and(|disabled| disabled.value.eq_ignore_ascii_case("true"))
            || exporter.as_ref().map_or(endpoint.is_none(), |exporter| exporter.value == "none")
        {
            return Ok(None);
        }
        one_of(exporter, &["otlp", "none"])?;
        one_of(otlp("PROTOCOL"), &["http/protobuf"])?;
        one_of(otlp("COMPRESSION"), &["gzip", "none"])?;
        let sampler = get("OTEL_TRACES_SAMPLER");
        let takes_ratio = sampler.as_ref().is_some_and(|sampler| sampler.value.ends_with("ratio"));
        one_of(sampler, &SAMPLERS)?;
        if let Some(Variable { name, value }) = get("OTEL_TRACES_SAMPLER_ARG").filter(|_| takes_ratio) {
            let is_ratio = value.parse().is_ok_and(|ratio| (0.0..=1.0).contains(&ratio));
            ensure!(is_ratio, "{name} is {value:?}, which is not a number from 0 to 1");
        }
        if let Some(Variable { name, value }) = endpoint {
            let is_url = value.parse::<Uri>().is_ok_and(|url| matches!(url.scheme_str(), Some("http" | "https")));
            ensure!(is_url, "{name} is not an http or https URL, such as http://collector:4318");
        }
        let headers = otlp("HEADERS").map(|Variable { name, value }| {
            let headers: Option<_> = value.split_terminator(',').map(header).collect();
            headers.with_context(|| format!("{name} is not a list such as name=value,name=value"))
        });
        let timeout = otlp("TIMEOUT").map(|Variable { name, value }| {
            let milliseconds = value.parse().ok().filter(|milliseconds| *milliseconds > 0);
            milliseconds.with_context(|| format!("{name} is {value:?}, which is not a positive number of milliseconds"))
        });
        let [certificate, client_certificate, client_key] =
            ["CERTIFICATE", "CLIENT_CERTIFICATE", "CLIENT_KEY"].map(|suffix| Some(otlp(suffix)?.value.into()));
        ensure!(
            client_certificate.is_some() == client_key.is_some(),
            "OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE and OTEL_EXPORTER_OTLP_CLIENT_KEY must be set together"
        );
        Ok(Some(Self {
            headers: headers.transpose()?.unwrap_or_default(),
            timeout: timeout.transpose()?.map_or(DEFAULT_TIMEOUT, Duration::from_millis),
            certificate,
            client_identity: client_certificate.zip(client_key).map(Into::into),
        }))
    }
}

fn one_of(variable: Option<Variable>, supported: &[&str]) -> Result<()> {
    if let Some(Variable { name, value }) = variable {
        ensure!(
            supported.contains(&&*value),
            "{name} is {value:?}, and Sandyard supports only {}",
            supported.join(", ")
        );
    }
    Ok(())
}

fn header(pair: &str) -> Option<(String, String)> {
    let (name, value) = pair.split_once('=').map(|(name, value)| (name.trim(), value.trim()))?;
    (HeaderName::try_from(name).is_ok() && HeaderValue::try_from(value).is_ok()).then(|| (name.into(), value.into()))
}
