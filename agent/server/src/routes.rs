//! Puts the capabilities' routes and tools together with the server's own.

use sandyard_core::{Context, Registry};

use crate::catalog::Catalog;
use crate::{about, documents, mcp, metrics, preview, tickets};

/// Builds each service once, and registers the adapters over them.
pub type Capabilities = fn(&mut Registry);

/// `own_ports` are those that the agent listens on.
pub fn catalog(context: &Context, capabilities: Capabilities, own_ports: &[u16]) -> Catalog {
    Catalog::new(context, |registry, catalog| {
        capabilities(registry);
        about::register(registry, catalog);
        documents::register(registry, catalog);
        mcp::register(registry, catalog, own_ports);
        metrics::register(registry);
        preview::register(registry, own_ports);
        tickets::register(registry);
    })
}
