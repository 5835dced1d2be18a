//! Internal to nfs4d: connections, COMPOUND and callbacks.
