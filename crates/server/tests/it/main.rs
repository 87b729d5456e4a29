mod access;
mod formats;
mod intake;
mod outbox;
mod running;
mod thehive;
