mod collection;
mod fixture;
mod limits;
mod migration;
mod routes;
mod saves;
mod simulation;
mod volume;
