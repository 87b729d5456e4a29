mod corpus;
mod coverage;
mod explain;
mod folder;
mod gitea;
mod miner;
mod review;
mod scan;
mod schema;
#[allow(dead_code, reason = "the tests of the HTTP client use the rest")]
#[path = "../../../connect/tests/it/server.rs"]
mod server;
mod siem;
mod support;
mod tune;
