//! The `acl` attribute. ACLs are written as nfs4_acl(5) writes them.

use nfs4_client::{Open, Outcome, Result};
use nfs4_tests::{Fixture, Setup, in_every_minor, serve, sized, walk};
use nfs4_wire::flags::{access, ace_flag, ace_mask, ace_type};
use nfs4_wire::*;

in_every_minor!(
    an_acl_is_set_and_read_in_every_way,
    a_new_file_gets_the_acl_that_it_is_given,
);

const NAMED: &str =
    "A::OWNER@:rwatTcCy D::77:rwa A::77:tcy A::GROUP@:rtcy A:g:88:rwatcy A::EVERYONE@:rtcy";

fn ace(text: &str) -> Ace {
    let bits = |letters: &str, values: &[(char, u32)]| -> u32 {
        let present = values
            .iter()
            .filter(|(letter, _)| letters.contains(*letter));
        present.map(|(_, bit)| bit).sum()
    };
    let fields: Vec<_> = text.split(':').collect();
    Ace {
        kind: "ADUL".find(fields[0]).unwrap() as u32,
        flags: bits(
            fields[1],
            &[
                ('f', ace_flag::FILE_INHERIT),
                ('d', ace_flag::DIRECTORY_INHERIT),
                ('n', ace_flag::NO_PROPAGATE_INHERIT),
                ('i', ace_flag::INHERIT_ONLY),
                ('g', ace_flag::IDENTIFIER_GROUP),
            ],
        ),
        who: fields[2].to_owned().into(),
        access_mask: bits(
            fields[3],
            &[
                ('r', ace_mask::READ_DATA),
                ('w', ace_mask::WRITE_DATA),
                ('a', ace_mask::APPEND_DATA),
                ('x', ace_mask::EXECUTE),
                ('D', ace_mask::DELETE_CHILD),
                ('t', ace_mask::READ_ATTRIBUTES),
                ('T', ace_mask::WRITE_ATTRIBUTES),
                ('c', ace_mask::READ_ACL),
                ('C', ace_mask::WRITE_ACL),
                ('y', ace_mask::SYNCHRONIZE),
            ],
        ),
    }
}

fn acl(text: &str) -> Attributes {
    Attributes {
        acl: Some(text.split_whitespace().map(ace).collect()),
        ..Attributes::default()
    }
}

async fn acl_of(fixture: &Fixture, file: &FileHandle) -> Result<Attributes> {
    fixture.client.getattr(file, &[attr::ACL]).await
}

async fn an_acl_is_set_and_read_in_every_way(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let (client, file) = (&fixture.client, &fixture.file);
    let of_mode = acl("A::OWNER@:rwatTcCy A::GROUP@:rtcy A::EVERYONE@:rtcy");
    assert_eq!(acl_of(&fixture, file).await?, of_mode);
    let before = client
        .getattr(file, &[attr::CHANGE, attr::ACLSUPPORT])
        .await?;
    assert_eq!(before.aclsupport, Some(3));

    assert_eq!(
        client.setattr(file, &acl(NAMED)).await?,
        Bitmap::of(&[attr::ACL])
    );
    assert_eq!(acl_of(&fixture, file).await?, acl(NAMED));
    assert_eq!(fixture.mode("file"), 0o664);
    assert!(client.getattr(file, &[attr::CHANGE]).await?.change > before.change);
    for (claim, status) in [(acl(NAMED), Status::OK), (of_mode, Status::NOT_SAME)] {
        let attrs = claim.to_fattr();
        assert_eq!(
            fixture.on(file, VerifyArgs { attrs }).await.status(),
            status
        );
    }
    let entries = client.readdir(&fixture.root, &[attr::ACL]).await?;
    assert_eq!(entries.len(), 4);
    for entry in entries {
        let file = client.lookup(&fixture.root, &entry.name).await?;
        assert_eq!(entry.attributes, acl_of(&fixture, &file).await?);
    }
    Ok(())
}

async fn a_new_file_gets_the_acl_that_it_is_given(minor: u32) -> Result<()> {
    let fixture = Fixture::new(minor).await?;
    let attrs = Attributes {
        mode: Some(0o1777),
        ..acl(NAMED)
    }
    .to_fattr();
    let how = match minor {
        0 => CreateHow::Guarded(attrs.clone()),
        _ => CreateHow::Exclusive41([1; 8], attrs.clone()),
    };
    let (_owner, opened) = fixture
        .open("owner", "opened", Open::write().create_how(how))
        .await?;
    let made = fixture
        .client
        .create(&fixture.root, "made", CreateKind::Fifo, attrs)
        .await?;
    for (name, file) in [("opened", &opened.handle), ("made", &made)] {
        assert_eq!(acl_of(&fixture, file).await?, acl(NAMED));
        assert_eq!(fixture.mode(name), 0o1664);
    }
    let attrs = acl("A:fn:77:r").to_fattr();
    let refused = fixture
        .client
        .create(&fixture.root, "refused", CreateKind::Directory, attrs)
        .await;
    assert_eq!(refused.status(), Status::ATTRNOTSUPP);
    assert!(!fixture.exists("refused"));
    Ok(())
}

#[tokio::test]
async fn entries_are_inherited_until_they_are_removed() -> Result<()> {
    let fixture = Fixture::new(2).await?;
    let (client, dir) = (&fixture.client, &fixture.dir);
    client
        .setattr(dir, &acl("A::OWNER@:rwaDx A:fdi:77:rx A::EVERYONE@:x"))
        .await?;
    let passed_on = "A:fdi:OWNER@:rwaDxtTcCy A:fdi:77:rxtcy A:fdi:GROUP@:xtcy A:fdi:EVERYONE@:xtcy";
    let child = client.mkdir(dir, "child", 0o777).await?;
    let expected = format!("{} {passed_on}", passed_on.replace("fdi", ""));
    assert_eq!(acl_of(&fixture, &child).await?, acl(&expected));

    let plain = acl("A::OWNER@:rwaDxtTcCy A::GROUP@:tcy A::EVERYONE@:tcy");
    client.setattr(&child, &plain).await?;
    assert_eq!(acl_of(&fixture, &child).await?, plain);
    Ok(())
}

/// The entry goes before those of the mode, as with `nfs4_setfacl -a`.
#[tokio::test]
async fn an_inheritable_entry_locks_nobody_else_out_of_new_files() -> Result<()> {
    let fixture = Fixture::new(2).await?;
    let of_mode = "A::OWNER@:rwaDxtTcCy A::GROUP@:rxtcy A::EVERYONE@:rxtcy";
    let inherited = "A::OWNER@:rwatTcCy A::GROUP@:rtcy A:g:88:rwatcy A::EVERYONE@:rtcy";
    for (name, entry) in [
        ("both", "A:fdg:88:rwaDxtTcCy"),
        ("files", "A:fg:88:rwaDtTcCy"),
        ("directories", "A:dg:88:rwaDxtTcCy"),
    ] {
        let new = acl(&format!("{entry} {of_mode}"));
        fixture.client.setattr(&fixture.dir, &new).await?;
        let file = fixture
            .client
            .create_file(&fixture.dir, name, 0o666)
            .await?;
        assert_eq!(fixture.mode(&format!("dir/{name}")), 0o664);
        assert_eq!(acl_of(&fixture, &file).await?, acl(inherited));
    }
    Ok(())
}

/// nfs4_setfacl spells `R` and `W` with rights that Linux cannot deny.
#[tokio::test]
async fn a_denial_of_generic_rights_denies_the_data() -> Result<()> {
    let fixture = Fixture::new(2).await?;
    let new = acl("A::OWNER@:rwa D::77:rwatTcCy A::EVERYONE@:r");
    fixture.client.setattr(&fixture.file, &new).await?;
    let stored = "A::OWNER@:rwatTcCy D::77:r A::77:tcy A::GROUP@:rtcy A::EVERYONE@:rtcy";
    assert_eq!(acl_of(&fixture, &fixture.file).await?, acl(stored));
    Ok(())
}

#[tokio::test]
async fn the_log_says_why_an_acl_was_refused() -> Result<()> {
    let fixture = Fixture::new(2).await?;
    for (file, text, reason) in [
        (&fixture.file, "U::77:r", "no audit or alarm entries"),
        (&fixture.file, "A:fd:77:r", "only a directory takes"),
        (&fixture.file, "D::77:c", "cannot deny"),
        (&fixture.file, "A::NETWORK@:r", "`NETWORK@`"),
        (&fixture.dir, "A:fdn:77:r", "no flags but"),
    ] {
        assert!(fixture.client.setattr(file, &acl(text)).await.is_err());
        fixture.server.wait_for_log(reason);
    }
    Ok(())
}

#[tokio::test]
async fn an_acl_that_cannot_be_kept_changes_nothing() -> Result<()> {
    let fixture = Fixture::new(1).await?;
    let too_long = "A::77:r ".repeat(1025);
    for (file, text, status) in [
        (&fixture.file, "U::77:r", Status::ATTRNOTSUPP),
        (&fixture.file, "A:fd:77:r", Status::ATTRNOTSUPP),
        (&fixture.file, "D::77:c", Status::ATTRNOTSUPP),
        (&fixture.file, "D::OWNER@:C", Status::ATTRNOTSUPP),
        (&fixture.file, "A::NETWORK@:r", Status::BADOWNER),
        (&fixture.file, "A::4294967295:r", Status::BADOWNER),
        (&fixture.file, too_long.as_str(), Status::FBIG),
        (&fixture.dir, "A:i:77:r", Status::ATTRNOTSUPP),
        (&fixture.dir, "A:fdn:77:r", Status::ATTRNOTSUPP),
        (&fixture.link, "A::77:r", Status::ATTRNOTSUPP),
    ] {
        let before = fixture.client.getattr(file, &[attr::CHANGE]).await?;
        let new = Attributes {
            mode: Some(0o1700),
            ..acl(text)
        };
        assert_eq!(
            fixture.client.setattr(file, &new).await.status(),
            status,
            "{text}"
        );
        assert_eq!(fixture.client.getattr(file, &[attr::CHANGE]).await?, before);
    }
    Ok(())
}

#[tokio::test]
async fn a_read_only_export_takes_no_acl() -> Result<()> {
    let fixture = Fixture::with(Setup::default().options("ro"), 1).await?;
    for file in [&fixture.file, &fixture.dir] {
        assert_eq!(
            fixture.client.setattr(file, &acl(NAMED)).await.status(),
            Status::ROFS
        );
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs root"]
async fn only_the_owner_sets_an_acl() -> Result<()> {
    let fixture = Fixture::with(Setup::privileged(), 1).await?;
    let stranger = fixture.client.as_user(77, 77);
    for (name, file) in [("file", &fixture.file), ("dir", &fixture.dir)] {
        fixture.server.chmod(name, 0o777);
        assert_eq!(
            stranger.setattr(file, &acl(NAMED)).await.status(),
            Status::PERM
        );
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_file_system_without_acls_offers_none() -> Result<()> {
    use nix::mount::{MntFlags, MsFlags, mount, umount2};
    let home = tempfile::tempdir().unwrap();
    mount(
        Some("ramfs"),
        home.path(),
        Some("ramfs"),
        MsFlags::empty(),
        None::<&str>,
    )
    .unwrap();
    let setup = Setup {
        export: home.path().into(),
        ..Setup::privileged()
    };
    let answers = async {
        let fixture = Fixture::with(setup, 1).await?;
        let wanted = [attr::SUPPORTED_ATTRS, attr::ACL, attr::ACLSUPPORT];
        let found = fixture.client.getattr(&fixture.file, &wanted).await;
        let status = fixture
            .client
            .setattr(&fixture.file, &acl(NAMED))
            .await
            .status();
        found.map(|found| (found, status))
    }
    .await;
    umount2(home.path(), MntFlags::MNT_DETACH).unwrap();
    let (found, status) = answers?;
    assert!(!found.supported_attrs.unwrap().contains(attr::ACL));
    assert_eq!(
        (found.acl, found.aclsupport, status),
        (None, Some(0), Status::ATTRNOTSUPP)
    );
    Ok(())
}

/// The export's own property test has a model of the kernel. This one asks the kernel.
#[tokio::test]
#[ignore = "needs root"]
async fn nobody_gets_more_than_a_random_acl_allows() -> Result<()> {
    let fixture = Fixture::with(Setup::privileged().options("async"), 1).await?;
    std::os::unix::fs::chown(fixture.server.path("file"), Some(1), Some(1)).unwrap();
    let names = [":OWNER@", ":GROUP@", ":EVERYONE@", ":1", ":2", "g:1", "g:2"];
    let mut random = fastrand::Rng::with_seed(1);
    // With the first ACL, an empty POSIX mask would let user 2 in.
    let mut texts = vec!["D::2:r D::GROUP@:r A::EVERYONE@:r".to_owned()];
    texts.resize_with(sized(40, 1000), || {
        let aces = (0..6).map(|_| {
            let kind = ["A", "D"][random.usize(..2)];
            let rights = ["r", "wa", "w", "x", "rwax"][random.usize(..5)];
            format!("{kind}:{}:{rights}", names[random.usize(..names.len())])
        });
        aces.collect::<Vec<_>>().join(" ")
    });
    let mut grants = 0;
    for text in texts {
        let new = acl(&text);
        fixture.client.setattr(&fixture.file, &new).await?;
        for (uid, gid) in (0..9).map(|n| (1 + n / 3, 1 + n % 3)) {
            let matches = |ace: &&Ace| match &ace.who[..] {
                b"OWNER@" => uid == 1,
                b"GROUP@" => gid == 1,
                b"EVERYONE@" => true,
                id if ace.flags == 0 => id == uid.to_string().as_bytes(),
                id => id == gid.to_string().as_bytes(),
            };
            let granted = fixture
                .client
                .as_user(uid, gid)
                .access(&fixture.file, 0x3f)
                .await?
                .access;
            for (access, right) in [
                (access::READ, ace_mask::READ_DATA),
                (access::MODIFY, ace_mask::WRITE_DATA),
                (access::EXTEND, ace_mask::APPEND_DATA),
                (access::EXECUTE, ace_mask::EXECUTE),
            ] {
                if granted & access != 0 {
                    let mut aces = new.acl.iter().flatten().filter(matches);
                    let first = aces.find(|ace| ace.access_mask & right != 0);
                    assert_eq!(
                        first.map(|ace| ace.kind),
                        Some(ace_type::ACCESS_ALLOWED),
                        "{uid}:{gid} gains {right:#x} from {text}"
                    );
                    grants += 1;
                }
            }
        }
    }
    assert!(grants > 50);
    Ok(())
}

#[tokio::test]
async fn a_pseudo_directory_has_no_acl_but_lists_those_of_exports() -> Result<()> {
    let server = serve(&["a"], "$/a *(rw,insecure,no_root_squash)");
    let client = server.client(1).await;
    let (top, export) = (
        walk(&server, &client, "").await?,
        walk(&server, &client, "a").await?,
    );
    let wanted = [attr::SUPPORTED_ATTRS, attr::ACL, attr::ACLSUPPORT];
    let outside = client.getattr(&top, &wanted).await?;
    assert!(!outside.supported_attrs.unwrap().contains(attr::ACL));
    assert_eq!((outside.acl, outside.aclsupport), (None, Some(0)));
    let inside = client.getattr(&export, &wanted).await?;
    assert!(inside.acl.is_some());
    assert_eq!(client.readdir(&top, &wanted).await?[0].attributes, inside);
    Ok(())
}
