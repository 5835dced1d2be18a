//! Tests that see the server as its clients and its operator do.

mod held_open;
mod power_cut;
