//! The finished registry, which the routes that describe or dispatch to the others hold as their state.

use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use sandyard_core::{Context, Registry};

#[derive(Clone)]
pub struct Catalog(Arc<OnceLock<Registry>>);

impl Catalog {
    /// `fill` may keep the catalog that it is given, but must not read it yet.
    pub fn new(context: &Context, fill: impl FnOnce(&mut Registry, &Self)) -> Self {
        let catalog = Self(Arc::default());
        let mut registry = Registry::new(context.clone());
        fill(&mut registry, &catalog);
        catalog.0.get_or_init(|| registry);
        catalog
    }
}

impl Deref for Catalog {
    type Target = Registry;

    fn deref(&self) -> &Registry {
        self.0.get().expect("no handler runs before the registry is complete")
    }
}
