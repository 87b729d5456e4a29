mod data;
mod serve;
mod service;
mod triage;
