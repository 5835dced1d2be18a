//! Declarations that yield a Rust type together with its encoding, and a sampler for tests.

/// Structs, encoded field by field. `field: Type [MAX]` limits an opaque's or array's length.
macro_rules! xdr_struct {
    ($(
        $(#[$meta:meta])*
        pub struct $name:ident {
            $($(#[$field_meta:meta])* pub $field:ident: $ty:ty $([$max:expr])?,)*
        }
    )*) => {$(
        $(#[$meta])*
        #[derive(Debug, Clone, PartialEq, Eq)]
        pub struct $name {
            $($(#[$field_meta])* pub $field: $ty,)*
        }

        impl $crate::Encode for $name {
            #[inline]
            fn encode(&self, writer: &mut $crate::Writer) {
                $(writer.put(&self.$field);)*
            }
        }

        impl $crate::Decode for $name {
            fn decode(reader: &mut $crate::Reader) -> Result<Self, $crate::DecodeError> {
                Ok(Self { $($field: decode_field!(reader $(, $max)?),)* })
            }
        }

        #[cfg(test)]
        impl $crate::xdr::sample::Sample for $name {
            fn sample(tape: &mut $crate::xdr::sample::Tape) -> Self {
                Self { $($field: tape.draw(),)* }
            }
        }
    )*};
}

macro_rules! decode_field {
    ($reader:ident) => {
        $reader.get()?
    };
    ($reader:ident, $max:expr) => {
        $crate::xdr::DecodeBounded::decode_bounded($reader, $max)?
    };
}

/// Discriminated unions. An arm's fields are named only so that the macro can bind them.
macro_rules! xdr_union {
    ($(
        $(#[$meta:meta])*
        pub enum $name:ident {
            $($(#[$arm_meta:meta])* $arm:ident $(($($field:ident: $ty:ty),+))? = $tag:literal,)*
        }
    )*) => {$(
        $(#[$meta])*
        #[derive(Debug, Clone, PartialEq, Eq)]
        pub enum $name {
            $($(#[$arm_meta])* $arm $(($($ty),+))?,)*
        }

        impl $crate::Encode for $name {
            fn encode(&self, writer: &mut $crate::Writer) {
                match self {
                    $(Self::$arm $(($($field),+))? => {
                        writer.put::<u32>(&$tag);
                        $($(writer.put($field);)+)?
                    })*
                }
            }
        }

        impl $crate::Decode for $name {
            fn decode(reader: &mut $crate::Reader) -> Result<Self, $crate::DecodeError> {
                match reader.get::<u32>()? {
                    $($tag => Ok(Self::$arm $(($(reader.get::<$ty>()?),+))?),)*
                    other => Err($crate::DecodeError::BadDiscriminant(other)),
                }
            }
        }

        #[cfg(test)]
        impl $crate::xdr::sample::Sample for $name {
            fn sample(tape: &mut $crate::xdr::sample::Tape) -> Self {
                match tape.pick(&[$($tag),*]) {
                    $($tag => Self::$arm $(($(tape.draw::<$ty>()),+))?,)*
                    _ => unreachable!(),
                }
            }
        }
    )*};
}

/// Enums whose other values are bad XDR.
macro_rules! xdr_enum {
    ($(
        $(#[$meta:meta])*
        pub enum $name:ident { $($(#[$arm_meta:meta])* $arm:ident = $tag:literal,)* }
    )*) => {
        xdr_union! {$(
            $(#[$meta])*
            #[derive(Copy, Hash)]
            pub enum $name { $($(#[$arm_meta])* $arm = $tag,)* }
        )*}
    };
}

/// Enums whose other values survive decoding: a newtype over `u32` with named constants.
macro_rules! xdr_codes {
    ($(
        $(#[$meta:meta])*
        pub struct $name:ident { $($(#[$code_meta:meta])* $code:ident = $value:literal,)* }
    )*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub u32);

        impl $name {
            $($(#[$code_meta])* pub const $code: Self = Self($value);)*

            /// Every value that has a name.
            pub const KNOWN: &[Self] = &[$(Self::$code),*];

            /// The name of the constant with this value.
            pub const fn name(self) -> Option<&'static str> {
                match self.0 {
                    $($value => Some(stringify!($code)),)*
                    _ => None,
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                match self.name() {
                    Some(name) => f.pad(name),
                    None => write!(f, "{}({})", stringify!($name), self.0),
                }
            }
        }

        impl std::fmt::Debug for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                std::fmt::Display::fmt(self, f)
            }
        }

        impl $crate::Encode for $name {
            #[inline]
            fn encode(&self, writer: &mut $crate::Writer) {
                writer.put(&self.0);
            }
        }

        impl $crate::Decode for $name {
            #[inline]
            fn decode(reader: &mut $crate::Reader) -> Result<Self, $crate::DecodeError> {
                reader.get().map(Self)
            }
        }

        #[cfg(test)]
        impl $crate::xdr::sample::Sample for $name {
            fn sample(tape: &mut $crate::xdr::sample::Tape) -> Self {
                if tape.draw() { tape.pick(Self::KNOWN) } else { Self(tape.draw()) }
            }
        }
    )*};
}

/// Expands to its second argument; the first only makes an optional repetition expand.
macro_rules! second {
    ($driver:ty, $wanted:tt) => {
        $wanted
    };
}

/// The union of a program's operations, and the union of their results.
///
/// Each row is `CODE => Variant(Arguments) -> Result`; either type may be absent.
macro_rules! xdr_operations {
    (
        $(#[$op_meta:meta])* pub enum $op:ident;
        $(#[$result_meta:meta])* pub enum $result:ident;
        code $code_ty:ident;
        failure $failure:ident;
        $($code:ident => $arm:ident $(($args:ty))? $(-> $body:ty)?,)*
    ) => {
        $(#[$op_meta])*
        #[derive(Debug, Clone, PartialEq, Eq)]
        pub enum $op {
            $($arm $(($args))?,)*
            /// ILLEGAL itself, or any unknown opcode. Nothing after it can be decoded.
            Illegal,
            /// A defined operation whose arguments are not decoded, so nothing after it can be.
            /// It encodes as the bare opcode.
            NotOffered($code_ty),
        }

        impl $op {
            pub fn opcode(&self) -> $code_ty {
                match self {
                    $(Self::$arm { .. } => $code_ty::$code,)*
                    Self::Illegal => $code_ty::ILLEGAL,
                    Self::NotOffered(opcode) => *opcode,
                }
            }

            /// Whether the bytes that follow this operation have no known meaning.
            pub fn ends_decoding(&self) -> bool {
                matches!(self, Self::Illegal | Self::NotOffered(_))
            }

            /// Decodes the arguments that follow `opcode`.
            pub fn decode_args(
                opcode: $code_ty,
                reader: &mut $crate::Reader,
            ) -> Result<Self, $crate::DecodeError> {
                Ok(match opcode {
                    $($code_ty::$code => Self::$arm $((reader.get::<$args>()?))?,)*
                    $code_ty::ILLEGAL => Self::Illegal,
                    _ if opcode.name().is_some() => Self::NotOffered(opcode),
                    _ => Self::Illegal,
                })
            }
        }

        impl $crate::Encode for $op {
            fn encode(&self, writer: &mut $crate::Writer) {
                writer.put(&self.opcode());
                match self {
                    $(Self::$arm $((second!($args, args)))? => {
                        $(writer.put::<$args>(args);)?
                    })*
                    Self::Illegal | Self::NotOffered(_) => {}
                }
            }
        }

        impl $crate::Decode for $op {
            fn decode(reader: &mut $crate::Reader) -> Result<Self, $crate::DecodeError> {
                Self::decode_args(reader.get()?, reader)
            }
        }

        $($(impl From<$args> for $op {
            fn from(args: $args) -> Self {
                Self::$arm(args)
            }
        })?)*

        $(#[$result_meta])*
        #[derive(Debug, Clone, PartialEq, Eq)]
        pub enum $result {
            $($arm $(($body))?,)*
            /// Any operation whose status is not OK.
            Failed($failure),
        }

        impl $result {
            pub fn opcode(&self) -> $code_ty {
                match self {
                    $(Self::$arm { .. } => $code_ty::$code,)*
                    Self::Failed(failure) => failure.opcode,
                }
            }

            pub fn status(&self) -> $crate::Status {
                match self {
                    Self::Failed(failure) => failure.status,
                    _ => $crate::Status::OK,
                }
            }
        }

        impl $crate::Encode for $result {
            fn encode(&self, writer: &mut $crate::Writer) {
                match self {
                    $(Self::$arm $((second!($body, body)))? => {
                        writer.put(&$code_ty::$code);
                        writer.put(&$crate::Status::OK);
                        $(writer.put::<$body>(body);)?
                    })*
                    Self::Failed(failure) => writer.put(failure),
                }
            }
        }

        impl $crate::Decode for $result {
            fn decode(reader: &mut $crate::Reader) -> Result<Self, $crate::DecodeError> {
                let (opcode, status) = (reader.get()?, reader.get()?);
                if status != $crate::Status::OK {
                    return $failure::decode_detail(opcode, status, reader).map(Self::Failed);
                }
                match opcode {
                    $($code_ty::$code => Ok(Self::$arm $((reader.get::<$body>()?))?),)*
                    _ => Err($crate::DecodeError::BadDiscriminant(opcode.0)),
                }
            }
        }

        $($(impl $crate::ResultBody<$result> for $body {
            fn of(result: &$result) -> Option<&Self> {
                match result {
                    $result::$arm(body) => Some(body),
                    _ => None,
                }
            }
        })?)*

        #[cfg(test)]
        impl $crate::xdr::sample::Sample for $op {
            fn sample(tape: &mut $crate::xdr::sample::Tape) -> Self {
                match tape.pick(&[$($code_ty::$code),*]) {
                    $($code_ty::$code => Self::$arm $((tape.draw::<$args>()))?,)*
                    _ => unreachable!(),
                }
            }
        }

        #[cfg(test)]
        impl $crate::xdr::sample::Sample for $result {
            fn sample(tape: &mut $crate::xdr::sample::Tape) -> Self {
                if tape.below(8) == 0 {
                    return Self::Failed(tape.draw());
                }
                match tape.pick(&[$($code_ty::$code),*]) {
                    $($code_ty::$code => Self::$arm $((tape.draw::<$body>()))?,)*
                    _ => unreachable!(),
                }
            }
        }
    };
}
