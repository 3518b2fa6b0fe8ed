//! Sends spans to the collector in batches, from threads of its own. When its queue is full it drops spans.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use opentelemetry::trace::TracerProvider;
use opentelemetry::{Key, KeyValue};
use opentelemetry_http::{Bytes, HttpClient, HttpError, Request, Response};
use opentelemetry_otlp::{SpanExporter, WithHttpConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::{SdkTracer, SdkTracerProvider};
use reqwest::blocking::Client;
use reqwest::{Certificate, Identity};

use crate::Service;
use crate::settings::Settings;

const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(2);
const LOCAL_ATTRIBUTES: [&str; 5] = ["container.", "host.", "k8s.", "process.", "service.instance."];

pub struct Tracers {
    pub own: SdkTracer,
    /// For the spans that agents report, which belong to another service.
    pub agents: SdkTracer,
    providers: Vec<SdkTracerProvider>,
}

impl Tracers {
    pub fn new(service: Service, settings: &Settings) -> Result<Self> {
        // A blocking client cannot be built on a thread of an async runtime.
        let client = std::thread::scope(|scope| scope.spawn(|| client(settings)).join());
        let client = client.map_err(|_| anyhow!("cannot make an HTTP client"))??;
        let collector = Arc::new(Collector { client, is_failing: false.into() });
        let provider = |name: String, is_own: bool| {
            let exporter = SpanExporter::builder().with_http().with_headers(settings.headers.clone());
            let exporter = exporter.with_shared_http_client(collector.clone()).build()?;
            let builder = SdkTracerProvider::builder().with_batch_exporter(exporter);
            anyhow::Ok(builder.with_resource(resource(name, is_own)).build())
        };
        let mut providers = vec![provider(configured_name().unwrap_or_else(|| service.name().into()), true)?];
        if service == Service::Ingress {
            providers.push(provider(Service::Agent.name().into(), false)?);
        }
        let [own, agents] = [0, providers.len() - 1].map(|index| providers[index].tracer("sandyard"));
        Ok(Self { own, agents, providers })
    }

    pub fn shut_down(&self) {
        for provider in &self.providers {
            let _ = provider.shutdown_with_timeout(SHUTDOWN_TIMEOUT);
        }
    }
}

impl Service {
    fn name(self) -> &'static str {
        match self {
            Self::Ingress => "sandyard-ingress",
            Self::Agent => "sandyard-agent",
        }
    }
}

/// Another service's resource leaves out the attributes that say where this process runs.
fn resource(name: String, is_own: bool) -> Resource {
    let is_local =
        |key: &str| LOCAL_ATTRIBUTES.iter().any(|prefix| key.starts_with(prefix)) && !key.starts_with("k8s.cluster.");
    let detected = Resource::builder().build();
    let kept = detected.iter().filter(|(key, _)| is_own || !is_local(key.as_str()));
    Resource::builder_empty()
        .with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")))
        .with_attributes(kept.map(|(key, value)| KeyValue::new(key.clone(), value.clone())))
        .with_service_name(name)
        .build()
}

fn configured_name() -> Option<String> {
    let detected = || Some(Resource::builder().build().get(&Key::new("service.name"))?.to_string());
    let named = std::env::var("OTEL_SERVICE_NAME").ok().filter(|name| !name.is_empty());
    named.or_else(detected).filter(|name| !name.starts_with("unknown_service"))
}

fn client(settings: &Settings) -> Result<Client> {
    let _ = sandyard_protocol::tls::provider().install_default();
    let read = |path: &Path| std::fs::read(path).with_context(|| format!("cannot read {}", path.display()));
    let builder = || {
        let builder = Client::builder().timeout(settings.timeout);
        let Some([certificate, key]) = &settings.client_identity else { return anyhow::Ok(builder) };
        let identity = Identity::from_pem(&[read(certificate)?, read(key)?].join(&b'\n'));
        Ok(builder.identity(identity.context("the client's certificate and key are not in PEM format")?))
    };
    if let Some(path) = &settings.certificate {
        let authorities = Certificate::from_pem_bundle(&read(path)?).unwrap_or_default();
        ensure!(!authorities.is_empty(), "{} holds no certificate in PEM format", path.display());
        return Ok(builder()?.tls_certs_only(authorities).build()?);
    }
    // An image with no CA certificates can still speak plain HTTP.
    builder()?.build().or_else(|_| Ok(builder()?.tls_certs_only([]).build()?))
}

/// Logs when exports start and stop failing, with the cause that the SDK leaves out.
#[derive(Debug)]
struct Collector {
    client: Client,
    is_failing: AtomicBool,
}

#[async_trait::async_trait]
impl HttpClient for Collector {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let outcome = self.client.send_bytes(request).await;
        let failure = match &outcome {
            Ok(response) if response.status().is_success() => None,
            Ok(response) => Some(format!("the collector answered {}", response.status())),
            // The outer messages repeat the URL.
            Err(error) => std::iter::successors(error.source(), |error| (*error).source())
                .last()
                .map_or_else(|| Some("the request failed".to_owned()), |cause| Some(cause.to_string())),
        };
        match (self.is_failing.swap(failure.is_some(), Ordering::Relaxed), failure) {
            (false, Some(error)) => tracing::warn!(error, "cannot export spans by OTLP over HTTP"),
            (true, None) => tracing::info!("exporting spans again"),
            _ => {}
        }
        outcome
    }
}
