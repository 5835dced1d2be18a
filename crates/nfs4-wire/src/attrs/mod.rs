//! File attributes.

pub mod attr;
mod attributes;
mod values;

use bytes::Bytes;

pub use attributes::{Attributes, AttributesError};
pub use values::*;

use crate::Bitmap;

xdr_struct! {
    /// Encoded attributes (`fattr4`). [`Attributes`] is the decoded form.
    #[derive(Default)]
    pub struct Fattr {
        pub bitmap: Bitmap,
        /// One value for each bit, lowest bit first.
        pub values: Bytes,
    }
}
