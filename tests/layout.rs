//! Checks the layout of the three large crates, as `docs/architecture.md` describes it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::{env, fs};

use proc_macro2::{Delimiter, TokenStream, TokenTree};

const MAX_LOOSE_FILES: usize = 12;
const MAX_FILES_PER_TYPE: usize = 12;

#[test]
fn nfs4_state() {
    check("nfs4-state");
}

#[test]
fn nfs4_export() {
    check("nfs4-export");
}

#[test]
fn nfs4_server() {
    check("nfs4-server");
}

#[test]
fn an_import_of_a_higher_module_is_found_in_every_form() {
    let root = (
        "lib.rs",
        "mod low; mod high; pub use high::{Inner as Outer};",
    );
    for source in [
        "use crate::high::Inner;",
        "use crate::{low::Other, high};",
        "use crate::Outer;",
        "fn f() { super::super::high::g() }",
        "mod tests { use super::super::super::high; }",
    ] {
        let found = faults(&parse_all([root, ("low/part.rs", source)]));
        assert_eq!(found, ["low/part.rs imports the higher module `high`"]);
    }
    let allowed = [
        root,
        ("low/part.rs", "use super::high; pub(crate) struct Other;"),
        ("high.rs", "use crate::low::Other;"),
    ];
    assert_eq!(faults(&parse_all(allowed)), [""; 0]);
}

#[test]
fn loose_files_and_scattered_methods_are_found() {
    let faults_in = |folder: &str| {
        let source = "impl<H: Host> Manager<H> where H: Send {}";
        let files = (0..13).map(|n| (format!("{folder}file{n}.rs"), source));
        faults(&parse_all(files.chain([("lib.rs".into(), "")])))
    };
    assert_eq!(faults_in("part/ops/"), [""; 0]);
    assert_eq!(faults_in("part/"), ["`Manager` has methods in 13 files"]);
    assert_eq!(faults_in("")[0], "14 files are loose in src/");
}

/// The tokens of each file, by its path below `src/`.
type Sources = BTreeMap<PathBuf, Vec<TokenTree>>;

fn check(name: &str) {
    let tests = PathBuf::from(env::var_os("CARGO_MANIFEST_DIR").expect("cargo sets it"));
    let src = tests.join("../crates").join(name).join("src");
    let files = rust_files(&src).into_iter().map(|path| {
        let text = fs::read_to_string(&path).unwrap();
        (path.strip_prefix(&src).unwrap().to_owned(), text)
    });
    let faults = faults(&parse_all(files));
    assert!(faults.is_empty(), "in {name}:\n{}", faults.join("\n"));
}

fn rust_files(directory: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(directory).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            files.extend(rust_files(&path));
        } else if path.extension().is_some_and(|it| it == "rs") {
            files.push(path);
        }
    }
    files
}

fn parse_all(files: impl IntoIterator<Item = (impl Into<PathBuf>, impl AsRef<str>)>) -> Sources {
    let parse = |text: &str| text.parse::<TokenStream>().unwrap().into_iter().collect();
    files
        .into_iter()
        .map(|(path, text)| (path.into(), parse(text.as_ref())))
        .collect()
}

fn faults(sources: &Sources) -> Vec<String> {
    let mut faults = Vec::new();
    let loose = sources.keys().filter(|it| it.iter().count() == 1).count();
    if loose > MAX_LOOSE_FILES {
        faults.push(format!("{loose} files are loose in src/"));
    }
    faults.extend(upward_imports(sources));
    faults.extend(scattered_types(sources));
    faults
}

/// A module may name only those that `lib.rs` declares before it, so there can be no cycle.
fn upward_imports(sources: &Sources) -> BTreeSet<String> {
    let mut order = Vec::new();
    let mut reexported_from = BTreeMap::new();
    for item in sources[Path::new("lib.rs")].split(|token| is(token, ";")) {
        let start = item.iter().position(|it| is(it, "mod") || is(it, "use"));
        match &item[start.unwrap_or_default()..] {
            [keyword, module] if is(keyword, "mod") => order.push(module.to_string()),
            [_use, module, names @ ..] => {
                let names = identifiers(names).into_iter();
                reexported_from.extend(names.map(|name| (name, module.to_string())));
            }
            _ => {}
        }
    }
    let rank = |module: &str| order.iter().position(|it| it == module);

    let mut faults = BTreeSet::new();
    for (path, tokens) in sources {
        let file = path.with_extension("");
        let modules: Vec<_> = file.iter().filter(|it| *it != "mod").collect();
        let Some(own_rank) = modules[0].to_str().and_then(rank) else {
            continue;
        };
        for name in names_at_root(tokens, modules.len()) {
            let imported = rank(&name).or_else(|| rank(reexported_from.get(&name)?));
            if let Some(higher) = imported.filter(|it| *it > own_rank) {
                let (path, module) = (path.display(), &order[higher]);
                faults.insert(format!("{path} imports the higher module `{module}`"));
            }
        }
    }
    faults
}

/// The names that follow `crate::`, or as many `super::` as the tokens are modules deep.
fn names_at_root(tokens: &[TokenTree], depth: usize) -> Vec<String> {
    let mut names = Vec::new();
    for (at, token) in tokens.iter().enumerate() {
        if let TokenTree::Group(group) = token {
            let is_module = at >= 2 && is(&tokens[at - 2], "mod");
            let inner: Vec<_> = group.stream().into_iter().collect();
            names.extend(names_at_root(&inner, depth + usize::from(is_module)));
        }
        let leading = |word| {
            let segments = tokens[at..].chunks_exact(3);
            segments
                .take_while(|it| is(&it[0], word) && is(&it[1], ":"))
                .count()
        };
        let next = if leading("crate") == 1 {
            &tokens[at + 3]
        } else if leading("super") == depth {
            &tokens[at + 3 * depth]
        } else {
            continue;
        };
        match next {
            TokenTree::Group(list) => {
                let list: Vec<_> = list.stream().into_iter().collect();
                let paths = list.split(|it| is(it, ","));
                names.extend(paths.filter_map(|path| Some(path.first()?.to_string())));
            }
            name => names.push(name.to_string()),
        }
    }
    names
}

/// A folder `ops/` has one file for each operation, so its files do not count.
fn scattered_types(sources: &Sources) -> Vec<String> {
    let mut files = BTreeMap::<String, BTreeSet<&Path>>::new();
    for (path, tokens) in sources {
        if path.iter().all(|it| it != "ops") {
            for name in tokens.split(is_braced).filter_map(implemented_type) {
                files.entry(name).or_default().insert(path);
            }
        }
    }
    files.retain(|_, files| files.len() > MAX_FILES_PER_TYPE);
    files
        .iter()
        .map(|(name, files)| format!("`{name}` has methods in {} files", files.len()))
        .collect()
}

/// The type, if these tokens before a block are the header of an `impl`.
fn implemented_type(header: &[TokenTree]) -> Option<String> {
    let keyword = header
        .iter()
        .position(|it| is(it, "impl") || is(it, "fn"))?;
    let mut name = None;
    let mut open_brackets = 0;
    for token in header[keyword..].iter().take_while(|it| !is(it, "where")) {
        open_brackets += i32::from(is(token, "<")) - i32::from(is(token, ">"));
        if open_brackets == 0 && matches!(token, TokenTree::Ident(_)) {
            name = Some(token.to_string());
        }
    }
    name.filter(|_| is(&header[keyword], "impl"))
}

fn identifiers(tokens: &[TokenTree]) -> Vec<String> {
    let within = |token: &TokenTree| match token {
        TokenTree::Group(group) => identifiers(&Vec::from_iter(group.stream())),
        TokenTree::Ident(name) => vec![name.to_string()],
        _ => Vec::new(),
    };
    tokens.iter().flat_map(within).collect()
}

fn is(token: &TokenTree, text: &str) -> bool {
    !matches!(token, TokenTree::Group(_)) && token.to_string() == text
}

fn is_braced(token: &TokenTree) -> bool {
    matches!(token, TokenTree::Group(group) if group.delimiter() == Delimiter::Brace)
}
