//! Delegations (RFC 8881 section 10.4).

mod change;
mod delegation;
mod offer;
mod recall;
mod revoke;

pub use change::{Change, Changing};
pub use delegation::DelegationRef;
pub(crate) use delegation::{Delegation, FileDelegations};
pub use offer::{Offer, Withheld};
pub(crate) use recall::RecentRecalls;
pub use recall::{Recall, ReferringCall};
