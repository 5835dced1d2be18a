//! Internal to nfs4d: black-box tests.
