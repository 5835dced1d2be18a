//! Directory delegations.

use crate::{Bitmap, StateId, Time, Verifier};

xdr_struct! {
    #[derive(Default)]
    pub struct GetDirDelegationArgs {
        pub signal_when_available: bool,
        pub notifications: Bitmap,
        pub child_attribute_delay: Time,
        pub directory_attribute_delay: Time,
        pub child_attributes: Bitmap,
        pub directory_attributes: Bitmap,
    }

    pub struct DirDelegation {
        pub cookie_verifier: Verifier,
        pub stateid: StateId,
        pub notifications: Bitmap,
        pub child_attributes: Bitmap,
        pub directory_attributes: Bitmap,
    }
}

xdr_union! {
    pub enum GetDirDelegationResult {
        Granted(delegation: DirDelegation) = 0,
        /// Holds whether the server will signal that one is available.
        Unavailable(will_signal: bool) = 1,
    }
}
