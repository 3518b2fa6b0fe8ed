//! Warm pools: pods that a template keeps running, with no tenant, until a sandbox takes one.
//!
//! A template's [`setup`] runs in a Sandbox of its own and leaves a snapshot, which the pool's pods then restore.
//! [`Demand`] sizes a pool that has `maxWarm`. [`Reservations`] tracks the pods that are bound before they leave it.

mod decide;
mod demand;
mod fill;
pub(crate) mod reconcile;
mod reservations;
pub mod setup;

pub use decide::{Adjustment, MAX_STARTING, Pool, Warm, blueprint, can_reserve, can_take, is_ready};
pub use demand::Demand;
pub(crate) use reconcile::PoolFailure;
pub use reservations::{Bound, Reservations};
