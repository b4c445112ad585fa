//! Shukei as its users meet it: through the command line, and over HTTP.

mod access;
mod api;
mod console;
mod crashes;
mod delivery;
mod fuzz;
mod history;
mod init;
mod loading;
mod numbers;
mod output;
mod pipelines;
mod remote;
mod schedules;
mod server;
mod site;
mod stored;
mod streams;
mod sync;
