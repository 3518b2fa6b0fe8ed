//! Saves and restores real folders, through a store in memory. Like all of `make test`, these need root.

mod consistency;
mod cost;
mod faults;
mod format;
mod pod;
mod random;
mod restoring;
mod store;
