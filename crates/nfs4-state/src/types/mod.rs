//! Plain values, in the RFC's words, and the settings and hooks that the server provides. Nothing
//! here holds a lock.

mod config;
mod counts;
mod error;
mod holdings;
mod host;
mod ids;
mod planned_stop;
mod range;
mod record;
mod record_details;
mod session;
mod share;
mod stateid;
mod stored;
mod time;
mod users;

pub use config::*;
pub use counts::*;
pub use error::*;
pub use holdings::*;
pub use host::*;
pub use ids::*;
pub use planned_stop::*;
pub use range::*;
pub use record::*;
pub(crate) use record_details::*;
pub use session::*;
pub use share::*;
pub use stateid::*;
pub(crate) use stored::*;
pub use time::*;
pub use users::*;
