//! Delegations (RFC 8881 section 10.4).

#[path = "../ops/file_change.rs"]
mod change;
#[path = "../file/delegations.rs"]
mod delegation;
mod offer;
#[path = "../file/recalls.rs"]
mod recall;
mod revoke;

pub use change::{Change, Changing};
pub use delegation::DelegationRef;
pub(crate) use delegation::{Delegation, FileDelegations};
pub use offer::{Offer, Withheld};
pub(crate) use recall::RecentRecalls;
pub use recall::{Recall, ReferringCall};
