mod browser;
mod corpus;
mod coverage;
mod data;
mod draft;
mod evolve;
mod explain;
#[cfg(unix)]
mod faults;
mod folder;
mod gitea;
mod html;
mod improve;
mod init;
mod install;
mod languages;
#[cfg(target_os = "linux")]
mod limits;
mod lint;
mod manual;
mod mcp;
mod miner;
mod nginx;
mod nominations;
mod plugin;
mod replay;
mod review;
mod saved;
mod scan;
mod schema;
mod serve;
#[allow(dead_code, reason = "the tests of the HTTP client use the rest")]
#[path = "../../../connect/tests/it/server.rs"]
mod server;
mod service;
mod siem;
#[cfg(unix)]
mod sshd;
mod support;
mod traffic;
mod triage;
mod tune;
mod watch;
