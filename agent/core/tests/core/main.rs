mod callers;
mod helpers;
mod input;
mod processes;
mod shortening;
mod users;
