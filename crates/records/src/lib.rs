//! The records that every part of Squelch shares.
