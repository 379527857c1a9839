//! Ringlog's thread-per-core runtime: executors, sockets and timers on io_uring.
