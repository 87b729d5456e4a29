mod http;
mod secret;
mod server;
