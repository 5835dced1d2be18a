//! A state directory inside the export.

use crate::fixture::*;
use nfs4_export::policy::{ExportSpec, Options};
use nfs4_export::*;

fn serve() -> Served {
    let served = Served::with("no_root_squash", |settings| {
        settings.state_dir.set_file_name("export/var/state")
    });
    chmod(&served.path("var"), 0o777);
    served
}

#[test]
fn clients_cannot_see_use_or_replace_it() {
    let served = serve();
    let (caller, var, state) = (
        &served.caller(0, 0, &[]),
        &served.find("var").unwrap(),
        name("state"),
    );
    assert!(served.names(var).is_empty());
    assert_eq!(
        served.lookup(caller, var, state, may_wait().into()).err(),
        Some(Error::NoEnt)
    );
    assert_eq!(
        served
            .remove(caller, var, state, None, may_wait(), |_, _, _| Ok(()))
            .err(),
        Some(Error::NoEnt)
    );
    assert_eq!(
        served
            .create_file(
                caller,
                EntryName::new(var, state),
                CreateMode::Unchecked,
                &mode(0o600),
                None,
                may_wait()
            )
            .err(),
        Some(Error::Access)
    );

    served.make(var, "other", NewFile::Directory);
    let rename = |old, new| {
        served
            .rename(
                caller,
                EntryName::new(var, name(old)),
                EntryName::new(var, name(new)),
                None,
                may_wait(),
                |_, _, _| Ok(()),
            )
            .err()
    };
    assert_eq!(rename("state", "taken"), Some(Error::NoEnt));
    assert_eq!(rename("other", "state"), Some(Error::Access));
}

#[test]
fn clients_cannot_move_the_way_to_it() {
    let served = serve();
    assert_eq!(served.rename_in_root("var", "moved"), Err(Error::Access));
    assert!(served.path("var/state").is_dir());
}

#[test]
fn it_cannot_be_exported() {
    let served = serve();
    let spec = ExportSpec::for_loopback(served.path("var/state"), Options::default());
    assert!(matches!(
        served.load(&[spec], may_wait())[..],
        [SetupError::InsideStateDir(_)]
    ));
}
