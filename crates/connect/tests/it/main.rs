mod captures;
mod fixtures;
mod http;
mod logscale;
mod opensearch;
mod secret;
mod server;
mod splunk;
