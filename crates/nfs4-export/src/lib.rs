//! Internal to nfs4d: access to exported local files.
