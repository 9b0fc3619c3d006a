//! Reads the library's source, and fails where a file reaches what its layer may not.

use proc_macro2::{Delimiter, TokenStream, TokenTree};
use std::{collections::BTreeSet, fs, path::Path};

/// Lowest first. Each may use only those before it.
const LAYERS: [&str; 17] = [
    "abi",
    "fifo",
    "table",
    "adapter",
    "error",
    "status_names",
    "settings",
    "sys",
    "rank",
    "sync",
    "inspect",
    "messages",
    "host",
    "transport",
    "objects",
    "entry",
    "registry",
];

/// A module, and the only other modules that may use it.
const PRIVATE: [(&str, &[&str]); 5] = [
    ("transport::verbs", &["entry::open"]),
    (
        "transport::soft",
        &["entry::open", "entry::plugin", "entry::tests"],
    ),
    (
        "transport::cma",
        &[
            "transport::verbs::cm",
            "transport::soft::cm",
            "transport::native",
        ],
    ),
    ("transport::verbs::cm", &[]),
    ("transport::soft::cm", &[]),
];

struct Source {
    module: String,
    text: String,
    /// The full path of all that it names through `crate` or `super`.
    uses: Vec<String>,
}

fn is_in(path: &str, module: &str) -> bool {
    format!("{path}::").starts_with(&format!("{module}::"))
}

/// Follows a path, or a tree of them, from `prefix`. Returns the tokens that are left.
fn follow<'a>(
    mut prefix: Vec<String>,
    mut tokens: &'a [TokenTree],
    found: &mut Vec<String>,
) -> &'a [TokenTree] {
    loop {
        match tokens.first() {
            Some(TokenTree::Ident(name)) if name == "crate" => prefix.clear(),
            Some(TokenTree::Ident(name)) if name == "super" => drop(prefix.pop()),
            Some(TokenTree::Ident(name)) => prefix.push(name.to_string()),
            Some(TokenTree::Group(list)) if list.delimiter() == Delimiter::Brace => {
                let list = Vec::from_iter(list.stream());
                for branch in list.split(|token| token.to_string() == ",") {
                    follow(prefix.clone(), branch, found);
                }
                return &tokens[1..];
            }
            _ => break,
        }
        tokens = &tokens[1..];
        match tokens {
            [one, two, rest @ ..] if format!("{one}{two}") == "::" => tokens = rest,
            _ => break,
        }
    }
    found.push(prefix.join("::"));
    tokens
}

fn scan(module: &[String], stream: TokenStream, found: &mut Vec<String>) {
    let all = Vec::from_iter(stream);
    let mut tokens = &all[..];
    while let [first, rest @ ..] = tokens {
        tokens = match (first, rest) {
            (
                TokenTree::Ident(word),
                [TokenTree::Ident(name), TokenTree::Group(body), rest @ ..],
            ) if word == "mod" => {
                scan(
                    &[module, &[name.to_string()]].concat(),
                    body.stream(),
                    found,
                );
                rest
            }
            (TokenTree::Ident(word), [TokenTree::Punct(_), ..])
                if word == "crate" || word == "super" =>
            {
                follow(module.to_vec(), tokens, found)
            }
            (TokenTree::Group(group), _) => {
                scan(module, group.stream(), found);
                rest
            }
            _ => rest,
        };
    }
}

fn read(path: &Path, module: Vec<String>, sources: &mut Vec<Source>) {
    if path.is_dir() {
        for entry in fs::read_dir(path).unwrap() {
            let path = entry.unwrap().path();
            let name = path.file_stem().unwrap().to_str().unwrap().to_owned();
            let inner = module
                .iter()
                .cloned()
                .chain((name != "mod").then_some(name));
            read(&path, inner.collect(), sources);
        }
    } else if path.extension().is_some_and(|it| it == "rs") {
        let (text, mut uses) = (fs::read_to_string(path).unwrap(), Vec::new());
        scan(&module, text.parse().unwrap(), &mut uses);
        let module = module.join("::");
        sources.push(Source { module, text, uses });
    }
}

fn sources() -> Vec<Source> {
    let mut sources = Vec::new();
    read(
        &Path::new(env!("CARGO_MANIFEST_DIR")).join("src"),
        Vec::new(),
        &mut sources,
    );
    assert!(sources.iter().any(|source| !source.uses.is_empty()));
    sources
}

/// Fails with every use, by a module of the library, that `is_wrong`.
fn forbid(is_wrong: impl Fn(&str, &str) -> bool) {
    let mut wrong = Vec::new();
    for Source { module, uses, .. } in sources() {
        let uses = uses
            .iter()
            .filter(|used| !used.is_empty() && !is_in(&module, "bin"));
        wrong.extend(
            uses.filter(|used| is_wrong(&module, used))
                .map(|used| format!("{module} uses {used}")),
        );
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn no_import_goes_up_a_layer() {
    let rank = |path: &str| {
        let rank = LAYERS.iter().position(|layer| is_in(path, layer));
        rank.unwrap_or_else(|| panic!("{path} is in no layer"))
    };
    forbid(|user, used| rank(used) > rank(user));
}

#[test]
fn transports_and_their_cms_are_reached_only_through_the_seams() {
    forbid(|user, used| {
        PRIVATE.iter().any(|(private, users)| {
            is_in(used, private) && !users.iter().chain([private]).any(|it| is_in(user, it))
        })
    });
}

#[test]
fn the_engine_names_no_link() {
    let links = ["shm", "tcp", "link::AnyLink"].map(|it| format!("transport::soft::{it}"));
    forbid(|user, used| {
        is_in(user, "transport::soft::engine")
            && !user.ends_with("::harness")
            && links.iter().any(|link| is_in(used, link))
    });
}

#[test]
fn the_files_of_entry_form_no_circle() {
    let file = |path: &str| Some(path.strip_prefix("entry::")?.split("::").next()?.to_owned());
    let mut edges = BTreeSet::new();
    for source in sources() {
        let pairs = source
            .uses
            .iter()
            .filter_map(|used| file(&source.module).zip(file(used)));
        edges.extend(pairs.filter(|(user, used)| user != used));
    }
    assert!(!edges.is_empty());
    // What is left once every use of a file that uses nothing has gone leads round a circle.
    for _ in 0..edges.len() {
        let users = BTreeSet::from_iter(edges.iter().map(|(user, _)| user.clone()));
        edges.retain(|(_, used)| users.contains(used));
    }
    assert!(edges.is_empty(), "{edges:#?}");
}

#[test]
fn only_its_folder_and_the_bindings_name_rdma_cm() {
    const NAMES: &str = "rdma_cm rdmacm rdma_ucm rdma_accept rdma_ack_ rdma_bind_ rdma_conn rdma_create_ \
        rdma_destroy_ rdma_disconnect rdma_establish rdma_event_ rdma_get_ rdma_init_ rdma_listen \
        rdma_notify rdma_reject rdma_resolve_ rdma_set_";
    let names_it = |source: &&Source| {
        let text = source.text.to_lowercase();
        NAMES.split_whitespace().any(|name| text.contains(name))
    };
    let sources = sources();
    let (allowed, others): (Vec<_>, Vec<_>) = (sources.iter().filter(names_it))
        .map(|source| &source.module)
        .partition(|it| is_in(it, "transport::verbs::cm::rdma") || is_in(it, "sys::rdma"));
    assert!(!allowed.is_empty());
    assert!(others.is_empty(), "{others:#?}");
}
