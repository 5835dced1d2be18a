//! What exports files mean, as people write them.

use nfs4_export::policy::*;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

const DEFAULTS: &str = "ro,sync,secure,root_squash,anonuid=65534,anongid=65534,sec=sys";

fn parse(text: &str) -> ExportsFile {
    ExportsFile::parse(Path::new("exports"), text.as_bytes()).unwrap()
}

fn error(text: &str) -> String {
    ExportsFile::parse(Path::new("exports"), text.as_bytes())
        .unwrap_err()
        .to_string()
}

fn options(list: &str) -> Options {
    parse(&format!("/d a({list})")).exports[0].rules[0].options
}

fn peer(address: &str, host: &str, netgroups: &[&str]) -> Peer {
    let membership = |name: &str| (name.into(), netgroups.contains(&name));
    let names = PeerNames {
        host: Some(Some(host.into())),
        netgroups: vec![membership("staff"), membership("guests")],
        ..PeerNames::default()
    };
    Peer {
        names: Some(Arc::new(names)),
        ..address.parse::<SocketAddr>().unwrap().into()
    }
}

fn anon_uid(line: &str, peer: &Peer) -> Result<u32, Refusal> {
    parse(line).exports[0]
        .admit(peer)
        .map(|options| options.anon_uid)
}

#[test]
fn a_bare_client_gets_the_defaults() {
    let table = parse("/d host");
    assert_eq!(table.to_string(), format!("/d host({DEFAULTS})\n"));
    assert!(table.warnings.is_empty());
}

#[test]
fn a_path_may_be_quoted_or_escaped() {
    for text in [r#""/my data" *"#, r"/my\040data *", r#"/my" "data/ *"#] {
        let table = parse(text);
        assert_eq!(table.exports[0].path, Path::new("/my data"));
        assert_eq!(table.to_string(), format!("/my\\040data *({DEFAULTS})\n"));
    }
    assert_eq!(parse("/a#b * # note").exports[0].path, Path::new("/a#b"));
}

#[test]
fn an_untidy_file_means_what_the_tidy_one_does() {
    let tidy = parse("/a x(rw) y\n/b z\n").to_string();
    for untidy in [
        "\u{feff}# note\r\n\r\n/a\tx(rw)\t y  # note\r\n\t/b z",
        "/a x(rw) \\\n   y\n/b \\\r\n z \\",
        "/a x(rw)\\\ny\n/b z\n",
        "/a x(rw)\n/b z\n/a/ y\n",
        "\u{feff}/a x(rw) y\n\u{feff}/b z\n",
    ] {
        assert_eq!(parse(untidy).to_string(), tidy, "{untidy:?}");
    }
}

#[test]
fn a_dash_gives_defaults_for_its_line() {
    let table = parse("/d -rw,async a b(ro)\n/e a");
    let [a, b] = &table.exports[0].rules[..] else {
        panic!()
    };
    assert!(!a.options.read_only && !a.options.sync);
    assert!(b.options.read_only && !b.options.sync);
    assert_eq!(table.exports[1].rules[0].options, Options::default());
}

#[test]
fn a_mistake_is_refused_with_its_line_and_a_remedy() {
    for (line, remedy) in [
        ("/d a (rw)", "write `a(rw)`"),
        ("/d a(rw, sync)", "no spaces"),
        ("/d a(no_rootsquash)", "did you mean `no_root_squash`"),
        ("/d -RW a", "did you mean `rw`"),
        ("/d a(banana)", "the options are"),
        ("/d a(rw)b(ro)", "put a space"),
        ("\"/d a", "quote"),
        ("b(rw)", "absolute path"),
        ("/d 10.0.1", "not an address"),
        ("/d 10.0.0.0/33", "write it like"),
        ("/d 10.0.0.0/255.0.255.0", "write it like"),
        ("/d a,b(rw)", "not an address"),
        ("/d a(anonuid=4294967296)", "numeric id"),
        ("/d a(fsid=4294967296)", "a number or a UUID"),
        ("/d 10.0.0.1%eth0", "link-local"),
        ("/d fd00::1%eth0", "link-local"),
        ("/d fe80::1%", "link-local"),
        ("/d\u{a0}a(rw)", "plain space"),
        ("/d -rw \\\n# a", "names no client after"),
        ("/d gss/spkm3", "write `gss/krb5`"),
        ("/d gss/sys", "write `gss/krb5`"),
        ("/d gss/krb5p(sec=sys)", "disagree"),
        ("/d -sec=sys gss/krb5p", "disagree"),
        ("/d -sec=sys h(rw,no_root_squash)", "ambiguous"),
        ("/d -sec=sys,rw h(ro)", "ambiguous"),
        ("/d -sec=sys h(insecure)", "ambiguous"),
        ("/d -sec=sys h(rw,sec=krb5)", "ambiguous"),
        ("/d -sec=sys a -rw b", "ambiguous"),
        ("/d a(fsid=0,refer=/e@b)", "`server:/`"),
        ("/d -refer=/e@b a(fsid=root)", "`server:/`"),
        ("/ a(refer=/e@b)", "`server:/`"),
        ("/d a(anongid=me)", "numeric id"),
        ("/d a(fsid=x)", "a number or a UUID"),
        ("/d a(mp=here)", "absolute path"),
        ("/d a(squash_uids=1)", "not supported"),
        ("/d a(replicas=/e@b)", "not supported"),
        ("/d a(refers=/e@b)", "did you mean `refer`"),
        ("/d a(refer)", "a path and a host"),
        ("/d a(refer=b:/e)", "a path and a host"),
        ("/d a(refer=@b)", "a path and a host"),
        ("/d a(refer=/e@)", "a path and a host"),
        ("/d a(refer=/e@b+)", "a path and a host"),
        ("/d a(refer=/e@b:/f)", "a path and a host"),
        ("/d a(refer=e@b)", "absolute path"),
        ("/d a(refer=/e/../f@b)", "absolute path"),
        ("/d a(refer=/e:/f@b)", "absolute path"),
        ("/d a(refer=/e@b:f@c)", "further path"),
        ("/d a(refer=/e@b:2049)", "no port"),
        ("/d a(refer=/e@[fd00::1]:2049)", "no port"),
        ("/d a(refer=/e@fd00::1)", "in brackets"),
        ("/d a(refer=/e@[fd00::1)", "in brackets"),
        ("/d a(refer=/e@[fd00::g])", "a host name or an address"),
        ("/d a(refer=/e@10.0.1)", "a host name or an address"),
        ("/d a(refer=/e@*.example.com)", "a host name or an address"),
        ("/d a(refer=/e@b+/f@c)", "a host name or an address"),
        ("/d a(sec=spkm3)", "the flavours are"),
        ("/d a(xprtsec=ssl)", "the transports are"),
    ] {
        let message = error(&format!("# note\n/ok a \\\n b\n{line}\n"));
        assert!(
            message.starts_with("exports:4: ") && message.contains(remedy),
            "{message}"
        );
    }
    assert!(error("# note\r/d a\r").contains("carriage returns"));
}

#[test]
fn a_referral_lists_paths_and_their_hosts() {
    let table = parse(r"/d a(refer=/my\040data//x/@One.example+[fd00::1]:/@10.0.0.2,ro)");
    let location = |path: &str, hosts: &[&str]| ReferralTarget {
        path: path.into(),
        hosts: hosts.iter().map(|&host| host.into()).collect(),
    };
    let referral = table.exports[0].rules[0].referral.as_ref().unwrap();
    assert_eq!(
        referral.locations,
        [
            location("/my data/x", &["one.example", "fd00::1"]),
            location("/", &["10.0.0.2"])
        ]
    );
    let shown = format!("/d a({DEFAULTS},refer=/my\\040data/x@one.example+[fd00::1]:/@10.0.0.2)\n");
    assert_eq!(table.to_string(), shown);
    assert_eq!(parse(&shown).to_string(), shown);
}

#[test]
fn a_referral_belongs_to_its_rule() {
    let table = parse("/d -refer=/e@x a b(refer=/f@y)\n/d c");
    let referrals: Vec<_> = table.exports[0]
        .rules
        .iter()
        .map(|rule| rule.referral.as_ref().map(ToString::to_string))
        .collect();
    assert_eq!(referrals, [Some("/e@x".into()), Some("/f@y".into()), None]);
}

#[test]
fn each_flavor_has_its_own_terms() {
    let line = "/d *(no_root_squash,sec=krb5p:krb5i,rw,sec=sys,ro,all_squash)";
    let table = parse(line);
    let under = |flavor| {
        table.exports[0]
            .admit(&Peer {
                flavor,
                ..peer("10.0.0.1:700", "a", &[])
            })
            .map(|it| (it.read_only, it.squash))
    };
    assert_eq!(under(Flavor::Krb5i), Ok((false, Squash::None)));
    assert_eq!(under(Flavor::Sys), Ok((true, Squash::All)));
    assert_eq!(under(Flavor::None), under(Flavor::Sys));
    assert_eq!(under(Flavor::Krb5), Err(Refusal::Flavor(Flavor::Krb5)));
    let flavors = |table: &ExportsFile| {
        table.exports[0].rules[0]
            .options
            .flavors()
            .collect::<Vec<_>>()
    };
    assert_eq!(flavors(&parse(&table.to_string())), flavors(&table));
}

#[test]
fn an_option_after_sec_opens_nothing_to_another_flavor() {
    let sys = |list: &str| {
        let table = parse(&format!("/d *({list})"));
        assert_eq!(parse(&table.to_string()).to_string(), table.to_string());
        let terms = options(list).flavors().next().unwrap();
        (terms.secure, terms.squash)
    };
    assert_eq!(sys("sec=sys,sec=krb5,insecure"), (true, Squash::Root));
    assert_eq!(
        sys("sec=sys,insecure,sec=krb5,secure"),
        (false, Squash::Root)
    );
    assert_eq!(
        sys("sec=sys,all_squash,sec=krb5,no_all_squash,sec=sys,no_root_squash"),
        (true, Squash::All)
    );
    assert_eq!(
        sys("sec=sys,sec=krb5,no_root_squash,sec=sys,no_all_squash"),
        (true, Squash::Root)
    );
}

#[test]
fn other_spellings_mean_what_the_plain_ones_do() {
    for (written, plain) in [
        ("h(sec=unix:null)", "h(sec=sys:none)"),
        ("h(anonuid=-1,anongid=-1)", "h"),
        ("h(anonuid=0,anonuid=4294967295)", "h"),
        ("h(sign_fh,zfs_snapdir,reexport=none)", "h"),
        ("h(mp=)", "h(mp)"),
        ("[fe80::1%eth0]", "fe80::1%eth0"),
        ("gss/krb5i(rw)", "*(sec=krb5i,rw)"),
        ("-rw gss/krb5p(sec=krb5p)", "*(sec=krb5p,rw)"),
        ("gss/krb5 gss/krb5p(rw)", "*(sec=krb5,ro,sec=krb5p,rw)"),
        (
            "gss/krb5p(rw)\n/d *(insecure)",
            "*(sec=krb5p,rw,sec=sys,ro,insecure)",
        ),
        ("-sec=sys,rw h(async,rw)", "h(rw,async)"),
        ("-sec=sys h(sec=sys,rw)", "h(rw)"),
    ] {
        let [written, plain] = [written, plain].map(|it| parse(&format!("/d {it}")).to_string());
        assert_eq!(written, plain);
        assert_eq!(parse(&written).to_string(), written);
    }
}

/// Handles depend on these strings.
#[test]
fn each_fsid_keeps_one_spelling() {
    let uuid = "c8a3f1d20000400080000123456789ab";
    for (written, kept) in [
        ("7", "7"),
        ("010", "8"),
        ("4294967295", "4294967295"),
        ("-1", "4294967295"),
        ("0X10", "16"),
        ("0x0000000000000000000000000000010", "16"),
        ("20240101120000", "20240101120000"),
        (
            "00000000000000000000000000000010",
            "00000000000000000000000000000010",
        ),
        ("c8a3f1d2:00004000:80000123:456789ab", uuid),
        ("c8a3f1d2.0000.4000.8000.0123456789AB", uuid),
        ("{c8a3f1d2-0000-4000-8000-0123456789ab}", uuid),
    ] {
        let table = parse(&format!("/d a(fsid={written})"));
        assert_eq!(table.exports[0].fsid.as_deref(), Some(kept));
    }
}

#[test]
fn what_distributions_and_appliances_write_is_accepted() {
    for (writer, text, rules, notices) in [
        (
            "Debian",
            "/srv/nfs4 gss/krb5i(rw,sync,fsid=0,crossmnt,no_subtree_check)\n\
             /srv/nfs4/homes gss/krb5i(rw,sync,no_subtree_check)\n",
            2,
            0,
        ),
        (
            "OpenMediaVault",
            "/export/a 10.0.0.0/24(fsid=1,rw,subtree_check,insecure)\n\
             /export/b 10.0.0.0/24(fsid=c8a3f1d2-0000-4000-8000-0123456789ab,ro,subtree_check)\n\
             /export 10.0.0.0/24(ro,fsid=0,root_squash,no_subtree_check,hide)\n",
            3,
            1,
        ),
        (
            "TrueNAS",
            "\"/mnt/tank/my files\"\\\n\tfd00::7(sec=sys:krb5,rw,anonuid=0,all_squash,subtree_check)\\\n\
             \t10.0.0.0/24(sec=sys,insecure,subtree_check)\n",
            2,
            1,
        ),
        (
            "Synology",
            "\n/volume1/a\t10.0.0.*(rw,async,no_wdelay,crossmnt,insecure_locks,sec=sys,anonuid=1025,anongid=100)\t*(ro,sec=krb5:krb5i)",
            2,
            0,
        ),
        (
            "Unraid",
            "\"/mnt/user/a\" -async,no_subtree_check,fsid=100 *(sec=sys,rw,insecure,anongid=100,anonuid=99,all_squash)\n",
            1,
            0,
        ),
        (
            "ZFS",
            "/tank/my\\040files 10.0.0.0/24(sec=sys,rw,no_subtree_check,mountpoint,crossmnt)\n\
             /tank/my\\040files *(sec=sys,ro,no_subtree_check,mountpoint,anonuid=-1)\n",
            2,
            0,
        ),
    ] {
        let table = parse(text);
        let found = (table.to_string().lines().count(), table.warnings.len());
        assert_eq!(found, (rules, notices), "{writer}: {:?}", table.warnings);
    }
}

#[test]
fn a_client_is_undecided_only_if_a_missing_answer_could_change_its_terms() {
    let nameless = Peer::from(SocketAddr::from(([10, 0, 0, 1], 700)));
    for (rules, outcome) in [
        ("h", Err(Refusal::Undecided)),
        ("h(ro) 10.0.0.0/24(rw)", Err(Refusal::Undecided)),
        ("*.example.com(ro) *(rw)", Err(Refusal::Undecided)),
        ("@staff(rw) *", Err(Refusal::Undecided)),
        ("h(rw) 10.0.0.0/24(rw)", Ok(65534)),
        ("10.0.0.1(anonuid=1) h", Ok(1)),
        ("@staff *.example.com 10.0.0.0/24(anonuid=2)", Ok(2)),
    ] {
        assert_eq!(
            anon_uid(&format!("/d {rules}"), &nameless),
            outcome,
            "{rules}"
        );
    }
}

#[test]
fn a_transport_must_be_one_that_is_named_or_stronger() {
    use Transport::*;
    for (list, allowed) in [
        ("ro", &[Plain, Tls, MutualTls][..]),
        ("xprtsec=tls", &[Tls, MutualTls]),
        ("xprtsec=mtls", &[MutualTls]),
        ("xprtsec=none", &[Plain]),
    ] {
        for transport in [Plain, Tls, MutualTls] {
            let admitted = anon_uid(
                &format!("/d *({list})"),
                &Peer {
                    transport,
                    ..peer("10.0.0.1:700", "a", &[])
                },
            );
            assert_eq!(
                admitted.is_ok(),
                allowed.contains(&transport),
                "{list} {transport:?}"
            );
        }
    }
}

#[test]
fn what_is_doubtful_is_accepted_with_a_warning() {
    for (line, warning) in [
        ("/d", "everyone may read it"),
        ("/d -rw", "everyone may write it"),
        ("/d (rw)", "everyone may use it"),
        ("/d a(subtree_check)", "no effect"),
        ("/d -subtree_check a b\n/e a(subtree_check)", "no effect"),
        ("/d -rw a -ro", "before the clients"),
        ("/d a(zfs_snapdir)", "`crossmnt`"),
        ("/d a(fsid=0)\n/e a(fsid=0)", "gets /d"),
        ("/d 10.0.0.0/8(fsid=0)\n/e 10.0.0.1(fsid=0)", "gets /d"),
        ("/d b\n/e *(fsid=0)\n/d a(fsid=0)", "gets /d"),
        ("/d gss/krb5(ro) gss/krb5(rw)", "already has options"),
        ("/d *(sec=krb5) *(sec=sys)", "already has options"),
        ("/d a(ro) a(rw)", "already has options"),
        ("/d a(fsid=1) b(fsid=2)", "already has `fsid=1`"),
    ] {
        let warnings = parse(line).warnings;
        assert!(
            matches!(&warnings[..], [only] if only.message.contains(warning)),
            "{warnings:?}"
        );
    }
    assert!(parse("/d a(fsid=0)\n/e b(fsid=0)").warnings.is_empty());
    assert_eq!(parse("/d").to_string(), format!("/d *({DEFAULTS})\n"));
    assert_eq!(
        parse("/d a(ro) a(rw)").to_string(),
        format!("/d a({DEFAULTS})\n")
    );
}

#[test]
fn options_mean_what_the_manual_says() {
    assert!(options("rw,ro").read_only && !options("ro,rw").read_only);
    assert_eq!(options("all_squash,no_root_squash").squash, Squash::All);
    assert_eq!(options("all_squash,no_all_squash").squash, Squash::Root);
    let undone = parse("/d -no_root_squash,all_squash a(no_all_squash)");
    assert_eq!(undone.exports[0].rules[0].options.squash, Squash::None);
    assert_eq!(options("anonuid=-2").anon_uid, u32::MAX - 1);
    assert!(
        options("fsid=0").is_root && options("fsid=root").is_root && options("crossmnt").crossmnt
    );
    assert_eq!(
        options("no_subtree_check,no_wdelay,no_auth_nlm,nohide,acl,fsid=7"),
        Options::default()
    );

    let export = |list| parse(&format!("/d a({list})")).exports.remove(0);
    assert_eq!(export("fsid=0x10").fsid.unwrap(), "16");
    assert_eq!(
        export("fsid=C8A3F1D2-0000-4000-8000-0123456789AB")
            .fsid
            .unwrap(),
        "c8a3f1d20000400080000123456789ab"
    );
    assert_eq!(export("mp").mount_point.unwrap(), Path::new("/d"));
    assert_eq!(
        export("mountpoint=/e").mount_point.unwrap(),
        Path::new("/e")
    );
}

#[test]
fn a_host_beats_a_network_then_a_wildcard_then_a_netgroup_then_everyone() {
    let line = "/d *(anonuid=5) @staff(anonuid=4) *.Example.com(anonuid=3) 10.0.0.0/24(anonuid=2) 10.0.0.7(anonuid=1)";
    let uid = |address, host, netgroups| anon_uid(line, &peer(address, host, netgroups));
    assert_eq!(uid("10.0.0.7:700", "a.example.com", &["staff"]), Ok(1));
    assert_eq!(uid("10.0.0.8:700", "a.example.com", &["staff"]), Ok(2));
    assert_eq!(uid("10.0.1.8:700", "a.b.example.com", &["staff"]), Ok(3));
    assert_eq!(uid("10.0.1.8:700", "example.com", &["staff"]), Ok(4));
    assert_eq!(uid("10.0.1.8:700", "a.example.com.net", &["guests"]), Ok(5));
}

#[test]
fn each_form_matches_its_clients_only() {
    for (clients, inside, outside) in [
        ("fd00::/64", "[fd00::9]:700", "[fd00:0:0:1::9]:700"),
        ("[fd00::1]", "[fd00::1]:700", "[fd00::2]:700"),
        ("10.0.0.9/24", "[::ffff:10.0.0.200]:700", "10.0.1.9:700"),
        (
            "10.0.0.0/255.255.255.128",
            "10.0.0.100:700",
            "10.0.0.200:700",
        ),
        ("fe80::1%7", "[fe80::1%7]:700", "[fe80::1%8]:700"),
        ("fe80::1%lo", "[fe80::1%1]:700", "[fe80::1%2]:700"),
        ("fe80::%lo/64", "[fe80::9%1]:700", "[fe80::9]:700"),
        ("10.0.0.*", "10.0.0.100:700", "10.9.0.100:700"),
    ] {
        let admits = |address| {
            anon_uid(
                &format!("/d {clients}"),
                &peer(address, "10.0.0.example.com", &[]),
            )
            .is_ok()
        };
        assert!(admits(inside) && !admits(outside), "{clients}");
    }
}

#[test]
fn a_refusal_names_its_cause() {
    let uid = |address| anon_uid("/d 10.0.0.1", &peer(address, "a", &[]));
    assert_eq!(uid("10.0.0.1:1023"), Ok(65534));
    assert_eq!(uid("10.0.0.1:1024"), Err(Refusal::UnprivilegedPort(1024)));
    assert_eq!(
        uid("10.0.0.2:700"),
        Err(Refusal::Address([10, 0, 0, 2].into()))
    );
}

#[test]
fn the_directory_beside_the_file_is_read_with_it() {
    let home = tempfile::tempdir().unwrap();
    std::fs::create_dir(home.path().join("exports.d")).unwrap();
    for (name, text) in [
        ("exports", "/a localhost"),
        ("exports.d/2.exports", "/c *"),
        ("exports.d/1.exports", "/b *"),
        ("exports.d/3.exports.bak", "nonsense"),
        ("exports.d/.4.exports", "nonsense"),
    ] {
        std::fs::write(home.path().join(name), text).unwrap();
    }
    let table =
        ExportsFile::read(&home.path().join("exports"), &mut KnownHosts::default()).unwrap();
    let paths: Vec<_> = table
        .exports
        .iter()
        .map(|it| it.path.to_str().unwrap())
        .collect();
    assert_eq!(paths, ["/a", "/b", "/c"]);
    assert!(table.exports[0].admit(&crate::fixture::peer()).is_ok());
}
