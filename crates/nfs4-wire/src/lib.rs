//! Internal to nfs4d: XDR types, ONC RPC headers and record marking.
