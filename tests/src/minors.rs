//! Running one test in several minor versions.

/// Makes the tests `NAME::v4_0`, `v4_1` and `v4_2` of each `async fn NAME(minor: u32)`.
#[macro_export]
macro_rules! in_every_minor {
    ($($(#[$attribute:meta])* $name:ident),+ $(,)?) => {$(
        mod $name {
            $crate::in_minor!($(#[$attribute])* v4_0, $name, 0);
            $crate::in_minor!($(#[$attribute])* v4_1, $name, 1);
            $crate::in_minor!($(#[$attribute])* v4_2, $name, 2);
        }
    )+};
}

/// Like [`in_every_minor`], for the versions that have sessions.
#[macro_export]
macro_rules! with_sessions {
    ($($(#[$attribute:meta])* $name:ident),+ $(,)?) => {$(
        mod $name {
            $crate::in_minor!($(#[$attribute])* v4_1, $name, 1);
            $crate::in_minor!($(#[$attribute])* v4_2, $name, 2);
        }
    )+};
}

#[doc(hidden)]
#[macro_export]
macro_rules! in_minor {
    ($(#[$attribute:meta])* $test:ident, $name:ident, $minor:literal) => {
        #[tokio::test]
        $(#[$attribute])*
        async fn $test() -> nfs4_client::Result<()> {
            super::$name($minor).await
        }
    };
}
