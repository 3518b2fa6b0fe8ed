//! The port for probes and scrapes, apart from the public one.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::Router;
use axum::http::{StatusCode, header};
use axum::routing::get;
use prometheus::{IntGauge, Registry, TEXT_FORMAT, TextEncoder};

/// Starts serving in the background.
pub fn serve(address: SocketAddr, registry: Registry, ready: Arc<AtomicBool>) -> anyhow::Result<()> {
    let memory = IntGauge::new("sandyard_resident_memory_bytes", "The resident memory of this process.")?;
    registry.register(Box::new(memory.clone()))?;
    let metrics = async move || {
        memory.set(resident_bytes().unwrap_or(0));
        let text = TextEncoder::new().encode_to_string(&registry.gather());
        text.map(|text| ([(header::CONTENT_TYPE, TEXT_FORMAT)], text)).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
    };
    let readiness = async move || match ready.load(Ordering::Relaxed) {
        true => (StatusCode::OK, "ready\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "not ready\n"),
    };
    let routes =
        Router::new().route("/metrics", get(metrics)).route("/readyz", get(readiness)).route("/healthz", get("ok\n"));
    tokio::spawn(axum::serve(sandyard_ingress::listen(address)?, routes).into_future());
    Ok(())
}

fn resident_bytes() -> Option<i64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kilobytes = status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?.split_whitespace().next()?;
    kilobytes.parse::<i64>().ok().map(|count| count * 1024)
}
