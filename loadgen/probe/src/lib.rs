//! Finds out what a broker is, and what it uses while it is under load.
